"""SigNet-F: equation 4 of Hafemann et al. 2017, arXiv 1705.05787.

SigNet with a second head that tells genuine from forged. The paper learns from all of a learning
writer's forgeries; our protocols offer as many forgeries as genuine signatures.
"""

from .signet import SigNetTraining


class SigNetF(SigNetTraining):
    """SigNet with a genuine-or-forged head (Hafemann et al. 2017)."""

    process_safe = True
    forgeries = "required"
    forgery_weight = 0.95
