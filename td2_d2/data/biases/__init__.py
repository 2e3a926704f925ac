"""The conditional biases of a training set, and MVSGG's support and query sets."""
