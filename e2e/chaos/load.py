"""A steady stream of records, and which of them Kafka committed."""

import random
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial

from confluent_kafka import KafkaError, KafkaException, Message, Producer

from chaos.streams import PARTITIONS, Draft, Record, Stream

RATE = 200  # records a second, to each stream


class Load:
    """Sends records every `tick` seconds: half in transactions, of which a quarter abort."""

    def __init__(self, broker: str, streams: Sequence[Stream], seed: int, tick: float) -> None:
        self.aborted = 0
        self._broker, self._streams, self._tick = broker, streams, tick
        self._random = random.Random(seed)
        self._serial = 0
        self._errors: list[KafkaError] = []
        self._stopping = threading.Event()
        self._sending: Future[None] = Future()

    def start(self) -> None:
        pool = ThreadPoolExecutor(1)
        self._sending = pool.submit(self._run)
        pool.shutdown(wait=False)

    def check(self) -> None:
        """Raises what has ended the load."""
        if self._sending.done():
            self._sending.result()

    def stop(self) -> None:
        """Returns once the fate of every record is known."""
        self._stopping.set()
        self._sending.result()

    def _run(self) -> None:
        settings = {
            "bootstrap.servers": self._broker,
            "enable.idempotence": True,
            "reconnect.backoff.max.ms": 500,
            "log_level": 0,
        }
        plain = Producer(settings | {"compression.type": "lz4"})
        own = {"transactional.id": self._streams[0].topic, "transaction.timeout.ms": 300_000}
        atomic = Producer(settings | own | {"compression.type": "zstd"})
        self._settle(atomic.init_transactions)
        while not self._stopping.is_set():
            atomic.begin_transaction()
            pending: list[tuple[Stream, Record]] = []
            for _ in range(self._random.randint(1, 5)):
                began = time.monotonic()
                self._send(atomic, pending)
                self._send(plain, None)
                self._stopping.wait(began + self._tick - time.monotonic())
            self._settle(atomic.flush)  # an abort drops what is unsent
            if self._random.random() < 0.25 or not self._settle(atomic.commit_transaction):
                self._settle(atomic.abort_transaction)
                self.aborted += len(pending)
            else:
                for stream, record in pending:
                    stream.committed.append(record)
        if plain.flush(120) or self._errors:
            raise RuntimeError(f"Kafka may or may not have some records: {self._errors[:3]}")

    @staticmethod
    def _settle(step: Callable[[float], object]) -> bool:
        """Takes a step of a transaction, through any outage. Returns false if that must abort."""
        try:
            step(120)
        except KafkaException as failure:
            if failure.args[0].txn_requires_abort():
                return False
            raise
        return True

    def _send(self, producer: Producer, pending: list[tuple[Stream, Record]] | None) -> None:
        def delivered(stream: Stream, draft: Draft, error: KafkaError | None, sent: Message) -> None:
            offset = sent.offset()
            if error is None and offset is not None and offset >= 0:
                record = Record(draft.key % PARTITIONS, offset, *draft)
                if pending is None:
                    stream.committed.append(record)
                else:
                    pending.append((stream, record))
            elif pending is None or error is None:  # any other error aborts the transaction
                self._errors.append(error or KafkaError(KafkaError.OFFSET_NOT_AVAILABLE))

        for _ in range(round(RATE * self._tick / 2)):
            self._serial += 1
            for stream in self._streams:
                draft = stream.draw(self._random, self._serial)
                key, report = b'{"id":%d}' % draft.key, partial(delivered, stream, draft)
                producer.produce(stream.topic, draft.value, key, draft.key % PARTITIONS, on_delivery=report)
        producer.poll(0)
