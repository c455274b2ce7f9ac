"""Shared components of trained networks: the canvas, augmentation, layers, losses and trainer.

`__init__.pyi` lists the public names. Each is imported on first use, since most load torch.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
