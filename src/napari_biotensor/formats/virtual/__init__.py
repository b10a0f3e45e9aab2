"""Virtual tensors, which place other tensors along new axes or in one plane, without a copy."""
