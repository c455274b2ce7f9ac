"""Loading of pretrained weights, with an empty cache and a mock transport in place of the hub."""

import hashlib
import re
import shutil
from types import SimpleNamespace

import httpx2
import pytest
import timm
import torch
import torchvision
from helpers import ROOT, make_learning_set
from huggingface_hub import constants
from huggingface_hub.utils import _http
from safetensors.torch import save

import bench
from bench import Context, InputError
from bench.methods.common.pretrained import MAX_ETAG_TIMEOUT, create_architecture
from bench.methods.networks.backbone import Backbone
from bench.methods.stroke.weights import fetch_weights_file
from bench.methods.timm_backbone import Timm
from bench.plugins.saved_model import SavedModel

REVISION = "491b427b45c94c7fb0e78b5474cc919aff584bbf"
HUGE_TIMEOUT = 1_500_000_000


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """A hub that serves `content` as every safetensors file, and records its `requests`."""
    hub = SimpleNamespace(content=b"weights", requests=[])

    def handle_request(request):
        hub.requests.append(request)
        headers = {
            "X-Repo-Commit": REVISION,
            "ETag": hashlib.sha256(hub.content).hexdigest(),
            "Content-Length": str(len(hub.content)),
        }
        if not request.url.path.endswith(".safetensors"):
            return httpx2.Response(404)
        content = hub.content if request.method == "GET" else b""
        return httpx2.Response(200, headers=headers, content=content)

    client = httpx2.Client(
        transport=httpx2.MockTransport(handle_request),
        event_hooks={"request": [_http.hf_request_event_hook]},
    )
    monkeypatch.setattr(_http, "_GLOBAL_CLIENT", client)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
    monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", HUGE_TIMEOUT)
    return hub


def test_stroke_downloads_pinned_revision_once_with_capped_timeout(hub):
    assert fetch_weights_file().read_bytes() == hub.content
    assert hub.requests[0].url.path.endswith(f"/resolve/{REVISION}/model.safetensors")
    assert hub.requests[0].extensions["timeout"]["connect"] == MAX_ETAG_TIMEOUT
    hub.requests.clear()
    assert fetch_weights_file().read_bytes() == hub.content
    assert not hub.requests
    assert (constants.HF_HUB_OFFLINE, constants.HF_HUB_ETAG_TIMEOUT) == (False, HUGE_TIMEOUT)


@pytest.mark.parametrize(
    ("name", "revision"),
    [("test_resnet", "main"), pytest.param("resnet18", REVISION, marks=pytest.mark.slow)],
)
def test_backbone_contacts_hub_only_for_first_download(hub, name, revision):
    state = timm.create_model(name).state_dict()
    hub.content = save(state)
    Backbone(name, True)
    assert hub.requests[0].url.path.endswith(f"/resolve/{revision}/model.safetensors")
    hub.requests.clear()
    key = "layer1.0.conv1.weight"
    assert Backbone(name, True).model.state_dict()[key].equal(state[key])
    assert not hub.requests


def test_offline_mode_is_respected_when_weights_are_missing(hub, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(InputError, match=r"stroke\[network=false\]"):
        fetch_weights_file()
    with pytest.raises(InputError, match="weights=FILE"):
        Backbone("test_resnet", True)
    assert not hub.requests


@pytest.mark.slow
def test_dinov2_is_pinned_and_defaults_to_192_patches(hub):
    hub.content = save(timm.create_model("vit_small_patch14_dinov2").state_dict())
    assert Timm(model="vit_small_patch14_dinov2").get_input_size() == (12 * 14, 16 * 14)
    assert "/resolve/4610ca143709d58a633b6397a74412c2c3842454/" in hub.requests[0].url.path


def test_vision_transformer_runs_and_restores_at_requested_size(hub):
    hub.content = save(timm.create_model("test_vit").state_dict())
    assert Timm(model="test_vit").get_input_size() == (160, 160)
    method, learning = Timm(model="test_vit", height=70, width=96), make_learning_set(2, 4)
    extractor = method.fit(learning, Context())
    assert (extractor.canvas.height, extractor.canvas.width) == (80, 96)
    restored = method.restore(extractor.state(), Context())
    assert (restored.extract(learning.images) == extractor.extract(learning.images)).all()


@pytest.mark.slow
def test_documented_fine_tuning_runs_and_loads_without_pretrained_file(hub, cli, tmp_path):
    section = (ROOT / "docs/paper.md").read_text().split("## Fine-tuning")[1]
    (tmp_path / "tuned.py").write_text(re.search(r"```python\n(.*?)```", section, re.S)[1])
    pretrained = timm.create_model("test_resnet").state_dict()
    hub.content = save(pretrained)
    method = "tuned.py[model=test_resnet,epochs=1,height=32,width=48]"
    data = "synthetic[writers=4,genuine=4,skilled=2]"
    bench.run(method, "pairs", data=data, runs=1, jobs=1, keep_weights=True)
    bench.train(method, data, "model", verifier="distance")
    assert "weights: `timm's test_resnet`" in (tmp_path / "model/README.md").read_text()
    fold, images = next(tmp_path.glob("results/*tuned*/run01")), make_learning_set(1, 2).images
    extractor = bench.load_extractor(fold, "tuned.py")
    change = (
        extractor.state()["members.0.model.conv1.0.weight"] - pretrained["conv1.0.weight"].numpy()
    )
    assert 0 < abs(change).max() < 0.01

    shutil.rmtree(next(tmp_path.glob("models--timm--*")))
    hub.requests.clear()
    actual = bench.load_extractor(fold, "tuned.py").extract(images)
    assert (actual == extractor.extract(images)).all()
    SavedModel(folder=tmp_path / "model", code=tmp_path / "tuned.py").check()
    assert not hub.requests


def test_missing_torchvision_weights_become_nan_for_one_call(monkeypatch):
    def refuse_download(*arguments, **options):
        raise OSError("no connection")

    def create_network():
        return torchvision.models.squeezenet1_1(weights="DEFAULT")

    monkeypatch.setattr(torchvision.models._api, "load_state_dict_from_url", refuse_download)
    assert all(map(torch.all, map(torch.isnan, create_architecture(create_network).parameters())))
    with pytest.raises(OSError, match="no connection"):
        create_network()
