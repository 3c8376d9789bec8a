"""The lane count, and the LLVM scalar and vector types."""

from llvmlite import ir

LANES = 8
F64, I64, I32 = ir.DoubleType(), ir.IntType(64), ir.IntType(32)
F64X8, I64X8, I32X8, I1X8 = (ir.VectorType(each, LANES) for each in (F64, I64, I32, ir.IntType(1)))
