"""What a config settles once, and the same as the structs of native/engine/plan.h, for the binding and a board."""
