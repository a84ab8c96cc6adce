"""Metrics that compare images. PSNR is among the regression metrics."""

from hotloop.image.metrics import MSSSIM, SSIM

__all__ = ["MSSSIM", "SSIM"]
