// Figures as people read them. In a report, -1 stands for unknown or never.

const none = "–";
const whole = new Intl.NumberFormat("en-US", { maximumFractionDigits: 0 });
const rough = new Intl.NumberFormat("en-US", { maximumSignificantDigits: 2, maximumFractionDigits: 0, roundingPriority: "morePrecision" });
const compact = new Intl.NumberFormat("en-US", { notation: "compact", maximumSignificantDigits: 3 });
const timeOfDay = new Intl.DateTimeFormat("en-GB", { timeStyle: "medium" });
const fullTime = new Intl.DateTimeFormat("en-GB", { dateStyle: "medium", timeStyle: "long" });

const count = (n) => (n < 0 ? none : whole.format(n));
const plural = (n, noun) => `${count(n)} ${noun}${n === 1 ? "" : "s"}`;
const rate = (n) => `${n < 0.005 ? 0 : (n < 1000 ? rough : compact).format(n)}/s`;
const percent = (share) => (share > 0 && share < 0.005 ? "<1%" : `${Math.round(share * 100)}%`);

// Each unit, its size, and the value from which it is used.
const timeUnits = [["y", 31557600, 63115200], ["d", 86400, 172800], ["h", 3600, 3600], ["min", 60, 120], ["s", 1, 0.9995], ["ms", 0.001, 0]];
const byteUnits = ["PiB", "TiB", "GiB", "MiB", "KiB", "B"].map((name, i) => [name, 1024 ** (5 - i), i < 5 ? 1024 ** (5 - i) : 0]);

function scaled(value, units) {
  const [name, size] = units.find(([, , from]) => value >= from);
  return `${rough.format(value / size)}\u00a0${name}`;
}

const duration = (seconds) => (seconds < 0 ? none : seconds < 0.00005 ? "0\u00a0s" : scaled(seconds, timeUnits));
const bytes = (n) => (n < 0 ? none : scaled(n, byteUnits));
const quantile = (of, name, format = duration) => (of.count ? format(of[name]) : none);

// ago is by the daemon's clock, which the browser's need not agree with.
function ago(time, now) {
  if (!time) return none;
  const seconds = (now - Date.parse(time)) / 1000;
  return h("time", { datetime: time, title: fullTime.format(Date.parse(time)) }, seconds < -1 ? `in ${duration(-seconds)}` : `${duration(Math.max(seconds, 0))} ago`);
}
