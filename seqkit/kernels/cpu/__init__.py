"""The fused CPU path: a step's stages, emitted through LLVM as vector code for this processor."""
