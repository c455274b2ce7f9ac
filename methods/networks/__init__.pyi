from . import losses as losses
from .augmentation import Jitter as Jitter
from .augmentation import RandomCrop as RandomCrop
from .batches import batches_with_pairs as batches_with_pairs
from .canvas import Canvas as Canvas
from .cycles import Cycle as Cycle
from .method import NetworkMethod as NetworkMethod
from .trainer import Trainer as Trainer
