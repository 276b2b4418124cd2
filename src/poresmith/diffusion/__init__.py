"""Noise, losses and samplers, as functions over a denoiser.

Tensors are (batch, z, y, x, channel) throughout.
"""
