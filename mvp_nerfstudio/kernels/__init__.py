"""Kernels, imported on first use. A test holds each to the plain torch formula that it equals."""
