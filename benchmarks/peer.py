"""The timing baseline: luizgh/sigver where it can be imported, else a reference version.

The reference version follows sigver, with the same libraries at their defaults: scikit-image on
a full-size canvas, float32 torch layers, and one scikit-learn pipeline per writer.
"""

from importlib.util import find_spec

import numpy as np
import torch
from PIL import Image
from scipy import ndimage
from skimage import filters, transform
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from torch import nn

NAME = "sigver" if find_spec("sigver") else "reference"


def preprocess_scan(file, canvas):
    image = np.asarray(Image.open(file).convert("L"))
    if NAME == "sigver":
        from sigver.preprocessing.normalize import preprocess_signature

        return preprocess_signature(image, canvas)
    threshold = filters.threshold_otsu(image)
    centre = ndimage.center_of_mass(filters.gaussian(image, 2, preserve_range=True) <= threshold)
    page = np.pad(np.where(image > threshold, 0, 255 - image), [(side, side) for side in canvas])
    top, left = (round(position) + side // 2 for position, side in zip(centre, canvas, strict=True))
    page = page[top : top + canvas[0], left : left + canvas[1]]
    small = transform.resize(page, (170, 242), preserve_range=True)
    return small[10:160, 11:231].astype(np.uint8)


def build_network():
    if NAME == "sigver":
        from sigver.featurelearning.models import SigNet

        return SigNet()
    layers = []
    for *shape, pooled in (
        (1, 96, 11, 4, 0, True),
        (96, 256, 5, 1, 2, True),
        (256, 384, 3, 1, 1, False),
        (384, 384, 3, 1, 1, False),
        (384, 256, 3, 1, 1, True),
    ):
        layers += [nn.Conv2d(*shape, bias=False), nn.BatchNorm2d(shape[1]), nn.ReLU()]
        layers += [nn.MaxPool2d(3, 2)] * pooled
    layers.append(nn.Flatten())
    for inputs in (3840, 2048):
        layers += [nn.Linear(inputs, 2048, bias=False), nn.BatchNorm1d(2048), nn.ReLU()]
    return nn.Sequential(*layers)


def make_training_step(trunk, classes):
    """The step of sigver's training loop, on a batch that is already loaded and cropped."""
    model = nn.Sequential(trunk, nn.Linear(2048, classes))
    optimiser = torch.optim.SGD(model.parameters(), 1e-3, 0.9, weight_decay=1e-4, nesterov=True)

    def step(inputs, writers):
        loss = nn.functional.cross_entropy(model(inputs), writers)
        optimiser.zero_grad()
        loss.backward()
        nn.utils.clip_grad_value_(model.parameters(), 10)
        optimiser.step()

    return step


@torch.no_grad()
def extract_features(model, pixels):
    batches = torch.from_numpy(pixels)[:, None].split(32)
    return torch.cat([model.eval()(batch / 255) for batch in batches]).numpy()


def compute_scores(enrolment, trials):
    vectors = enrolment.features[0]

    def score_writer(writer, rows):
        labels = np.where(enrolment.writer_ids == writer, 1, -1)
        if NAME == "sigver":
            from sigver.wd.training import train_wdclassifier_user

            svm = train_wdclassifier_user((vectors, labels), "rbf", 1, 2**-11)
        else:
            skew = (labels < 0).sum() / (labels > 0).sum()
            svc = SVC(gamma=2**-11, class_weight={1: skew})
            svm = make_pipeline(StandardScaler(with_mean=False), svc).fit(vectors, labels)
        return svm.decision_function(trials.features[0][rows])

    return trials.score_per_writer(score_writer)
