"""Cameras, rotations, spherical harmonics and Gaussians."""
