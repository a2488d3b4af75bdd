//go:build !purego

#include "textflag.h"

// With no frame of our own, BP is that of the function that asks. It points to
// the BP of that one's caller, and the return address follows; see Go's
// src/cmd/compile/abi-internal.md.
TEXT ·Caller(SB), NOSPLIT|NOFRAME, $0-16
	MOVQ	8(BP), AX
	MOVQ	AX, ret_caller+0(FP)
	MOVQ	0(BP), AX
	TESTQ	AX, AX
	JZ	last
	MOVQ	8(AX), AX
last:
	MOVQ	AX, ret_next+8(FP)
	RET
