#include "textflag.h"

// Only SSE2 is used, which every amd64 processor has.

#define FILL(bytes, X) \
	MOVQ       $bytes, AX; \
	MOVQ       AX, X;      \
	PUNPCKLQDQ X, X

// As signed bytes, those that are not ASCII are below 0x21 too. So is the quote
// once bit 1 is flipped, and the space no longer is.
#define MARK(offset, R) \
	MOVOU    offset(SI), X0; \
	MOVO     X0, X1;         \
	MOVO     X5, X2;         \
	PXOR     X4, X0;         \
	PCMPGTB  X0, X2;         \
	PCMPEQB  X6, X1;         \
	POR      X1, X2;         \
	PMOVMSKB X2, R

// func mark(marks, text []byte)
TEXT ·mark(SB), NOSPLIT, $0-48
	MOVQ marks_base+0(FP), DI
	MOVQ text_base+24(FP), SI
	MOVQ text_len+32(FP), CX
	FILL(0x0202020202020202, X4)
	FILL(0x2121212121212121, X5)
	FILL(0x5c5c5c5c5c5c5c5c, X6)

block:
	MARK(0, AX)
	MARK(16, BX)
	MOVW AX, (DI)
	MOVW BX, 2(DI)
	ADDQ $32, SI
	ADDQ $4, DI
	SUBQ $32, CX
	JG   block
	RET
