"""Hub models give the logits that their own library gives, with its own preprocessing."""

import importlib.util
import os
import sys
from copy import deepcopy
from pathlib import Path
from types import ModuleType

import numpy as np
import pytest
import timm
import torch
import torchvision
import transformers
from PIL import Image
from torchvision.transforms import Compose
from torchvision.transforms.functional import to_tensor

from jostle.data.classes import SYNSETS
from jostle.data.loading import load_data
from jostle.errors import InputError
from jostle.loading import load_model
from tests.reference import SHARED, needs_shared

PHOTO = Image.fromarray(np.random.default_rng(0).integers(0, 256, (90, 131, 3), dtype=np.uint8))


@pytest.fixture(autouse=True)
def _no_gradients():
    with torch.no_grad():
        yield


def on_photo(loaded, photo=PHOTO):
    return loaded.model(to_tensor(loaded.prepare(photo) if loaded.prepare else photo)[None])


def timm_transform(model):
    return timm.data.create_transform(**timm.data.resolve_model_data_config(model))


@needs_shared
def test_a_downloaded_model_on_imagenet_photographs():
    loaded = load_model("timm:resnet18.a1_in1k")
    root = SHARED / "data" / "imagenet_sample"
    samples = load_data(
        root, prepare=loaded.prepare, class_names=loaded.class_names, synsets=loaded.synsets
    )
    assert samples.labels.tolist() == list(range(0, 1000, 10))
    assert samples.class_names[10].startswith("brambling")
    assert tuple(loaded.synsets) == SYNSETS
    index = torch.arange(0, 100, 12)
    logits = loaded.model(samples.inputs(index))
    assert (logits.argmax(1) == samples.labels[index]).float().mean() > 0.6
    own = loaded.model.model
    photos = [Image.open(root / samples.names[i]).convert("RGB") for i in index]
    torch.testing.assert_close(logits, own(torch.stack(list(map(timm_transform(own), photos)))))


@pytest.mark.parametrize("classes", [1000, 7])
def test_timm_with_a_checkpoint(tmp_path, classes):
    own = timm.create_model("test_resnet", num_classes=classes).eval()
    torch.save({"state_dict": own.state_dict()}, tmp_path / "w")
    loaded = load_model("timm:test_resnet", tmp_path / "w")
    torch.testing.assert_close(on_photo(loaded), own(timm_transform(own)(PHOTO)[None]))
    assert (loaded.synsets is None) == (loaded.class_names is None) == (classes == 7)


def test_timm_from_a_folder_brings_its_labels(tmp_path):
    own = timm.create_model("test_resnet", num_classes=2).eval()
    timm.models.save_for_hf(own, tmp_path, {"label_names": ["dog", "cat"]}, safe_serialization=True)
    loaded = load_model(f"timm:{tmp_path}")
    torch.testing.assert_close(on_photo(loaded), own(timm_transform(own)(PHOTO)[None]))
    assert loaded.class_names == ["dog", "cat"]


@pytest.mark.parametrize(
    ("name", "tag", "classes"),
    [("mobilenet_v2", "IMAGENET1K_V1", 1000), ("squeezenet1_1", "DEFAULT", 3)],
)
def test_torchvision_with_a_checkpoint(tmp_path, name, tag, classes):
    own = torchvision.models.get_model(name, num_classes=classes).eval()
    torch.save(own.state_dict(), tmp_path / "w")
    loaded = load_model(f"torchvision:{name}.{tag}", tmp_path / "w")
    preset = torchvision.models.get_model_weights(name)[tag].transforms()
    assert on_photo(loaded).equal(own(preset(PHOTO)[None]))
    assert (loaded.class_names is None) == (classes == 3)


def cached_download(tmp_path, monkeypatch, release):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    (tmp_path / "hub" / "checkpoints").mkdir(parents=True)
    return tmp_path / "hub" / "checkpoints" / Path(release.url).name


@pytest.mark.filterwarnings("ignore:Environment variable TORCH_FORCE")
def test_torchvision_builds_alike_for_a_download_and_a_checkpoint(tmp_path, monkeypatch):
    release = torchvision.models.GoogLeNet_Weights.DEFAULT  # its builder alters the inputs
    file = cached_download(tmp_path, monkeypatch, release)
    torch.save(torchvision.models.googlenet(init_weights=False).state_dict(), file)
    expected = torchvision.models.googlenet(weights=release).eval()
    for checkpoint in (None, file):
        loaded = load_model("torchvision:googlenet", checkpoint)
        assert on_photo(loaded).equal(expected(release.transforms()(PHOTO)[None]))
        assert loaded.model.model.transform_input


def test_code_in_a_download_does_not_run(tmp_path, monkeypatch):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    release = torchvision.models.SqueezeNet1_1_Weights.DEFAULT
    torch.save(MakesFolder(), cached_download(tmp_path, monkeypatch, release))
    with pytest.raises(InputError, match="could not load"):
        load_model("torchvision:squeezenet1_1")
    assert not (tmp_path / "ran").exists()
    assert "TORCH_FORCE_WEIGHTS_ONLY_LOAD" not in os.environ


def small_vit(kind=transformers.ViTForImageClassification, **labels):
    sizes = {"hidden_size": 8, "intermediate_size": 8, "image_size": 32, "patch_size": 8}
    config = transformers.ViTConfig(num_hidden_layers=1, num_attention_heads=1, **sizes, **labels)
    return kind(config).eval()


SQUARE = {"height": 32, "width": 32}
PROCESSORS = {
    "ViTImageProcessor": {"size": SQUARE},
    "ConvNextImageProcessor": {"size": {"shortest_edge": 32}, "image_mean": [0.4, 0.5, 0.6]},
    "EfficientNetImageProcessor": {"size": SQUARE, "rescale_offset": True},
    "MobileViTImageProcessor": {"size": {"shortest_edge": 40}, "crop_size": SQUARE},
    "PPLCNetImageProcessor": {"resize_short": 40, "crop_size": SQUARE},
}


def hf_folder(path, model, kind="ViTImageProcessor"):
    processor = getattr(transformers, kind)(**PROCESSORS[kind])
    model.save_pretrained(path)
    processor.save_pretrained(path)
    return processor(PHOTO, return_tensors="pt")["pixel_values"]


@pytest.mark.parametrize("kind", PROCESSORS)
def test_transformers_with_each_way_of_normalising(tmp_path, kind):
    own = small_vit(id2label={0: "dog", 1: "cat"})
    pixel_values = hf_folder(tmp_path, own, kind)
    loaded = load_model(f"hf:{tmp_path}")
    torch.testing.assert_close(on_photo(loaded).logits, own(pixel_values).logits)
    assert loaded.class_names == ["dog", "cat"]
    loaded.model.model = torch.nn.Identity()
    torch.testing.assert_close(on_photo(loaded), pixel_values)
    # Arrays of the right size, and --size, skip `prepare`.
    orange = Image.new("RGB", (32, 32), (250, 120, 10))
    expected = transformers.AutoImageProcessor.from_pretrained(tmp_path)(
        orange, return_tensors="pt"
    )
    torch.testing.assert_close(loaded.model(to_tensor(orange)[None]), expected["pixel_values"])


@pytest.mark.parametrize("file", ["tuned/model.safetensors", "state.pt"])
def test_transformers_with_a_checkpoint(tmp_path, file):
    pixel_values = hf_folder(tmp_path / "base", small_vit(id2label={0: "dog", 1: "cat"}))
    tuned = small_vit(num_labels=5)
    tuned.save_pretrained(tmp_path / "tuned")
    torch.save({f"module.{k}": v for k, v in tuned.state_dict().items()}, tmp_path / "state.pt")
    loaded = load_model(f"hf:{tmp_path / 'base'}", tmp_path / file)
    torch.testing.assert_close(on_photo(loaded).logits, tuned(pixel_values).logits)
    assert loaded.class_names is None


def test_transformers_leaves_no_weight_random(tmp_path):
    hf_folder(tmp_path, small_vit(transformers.ViTModel))
    with pytest.raises(InputError, match=r"no weights for classifier\.bias"):
        load_model(f"hf:{tmp_path}")
    with pytest.raises(InputError, match="2 missing"):
        load_model(f"hf:{tmp_path}", tmp_path / "model.safetensors")


def test_transformers_runs_no_code_from_a_repository(tmp_path):
    (tmp_path / "custom.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    config = '{"model_type": "custom", "auto_map": {"AutoConfig": "custom.Config"}}'
    (tmp_path / "config.json").write_text(config)
    with pytest.raises(InputError, match="custom code"):
        load_model(f"hf:{tmp_path}")
    assert not (tmp_path / "ran").exists()


@pytest.fixture
def robustbench(tmp_path, monkeypatch):
    """PyPI's, or else the older copy that torchattacks installs. Nothing is downloaded."""
    if importlib.util.find_spec("robustbench") is None:
        pytest.skip("Neither RobustBench nor torchattacks is installed.")
    monkeypatch.setitem(sys.modules, "pkg_resources", ModuleType("pkg_resources"))
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    package = importlib.import_module("jostle.loading.hubs.from_robustbench").robustbench
    for download in ("download_gdrive", "download_gdrive_new"):
        monkeypatch.delattr(package.utils, download, raising=False)
    return package


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore:Environment variable TORCH_FORCE")
@pytest.mark.parametrize(
    ("dataset", "name", "key"),
    [
        ("imagenet", "Salman2020Do_R18", "state_dict"),
        ("cifar10", "Andriushchenko2020Understanding", "last"),
    ],
)
def test_robustbenchs_own_files_load_as_downloads_and_checkpoints(
    robustbench, tmp_path, dataset, name, key
):
    own = getattr(robustbench.model_zoo, dataset).linf[name]["model"]().eval()
    inner = own.model if dataset == "imagenet" else own
    state = {f"module.{k}": v for k, v in inner.state_dict().items() if k not in ("mu", "sigma")}
    file = tmp_path / "hub" / "robustbench" / dataset / "Linf" / f"{name}.pt"
    file.parent.mkdir(parents=True)
    others = {"best": {"w": torch.ones(1)}, "accuracy": np.float64(0.5), "done": np.True_}
    torch.save({key: state} | others, file)
    torch.save(own.state_dict(), tmp_path / "whole")
    photo = PHOTO.resize((32, 32))
    steps = robustbench.data.PREPROCESSINGS["Res256Crop224" if dataset == "imagenet" else None]
    expected = own(steps(photo)[None])
    for checkpoint in (None, file, tmp_path / "whole"):
        assert on_photo(load_model(f"robustbench:{name}", checkpoint), photo).equal(expected)
    del state["module.bn1.running_mean" if dataset == "imagenet" else "module.conv1.weight"]
    torch.save(state, file)
    with pytest.raises(InputError, match="1 missing"):
        load_model(f"robustbench:{name}", file)
    with pytest.raises(InputError, match="robustbench:cifar10/L2/Standard"):
        load_model("robustbench:Standard")


def zoo_entry(robustbench, monkeypatch, name, build):
    entry = {"model": build, "preprocessing": "Res256Crop224"}
    monkeypatch.setitem(robustbench.model_zoo.imagenet.linf, name, entry)


def test_robustbenchs_swin_files_have_the_layout_of_an_older_timm(
    robustbench, tmp_path, monkeypatch
):
    def build():
        swin = timm.models.SwinTransformer(16, embed_dim=8, depths=(1, 1), num_heads=(1, 1))
        return robustbench.model_zoo.imagenet.normalize_model(swin, (0.5,) * 3, (0.2,) * 3)

    zoo_entry(robustbench, monkeypatch, "Liu2023Comprehensive_Swin-B", build)
    own = build()
    old = {
        key.replace("layers.1.downsample", "layers.0.downsample").replace(".fc.", "."): value
        for key, value in own.model.state_dict().items()
    }
    old["layers.0.blocks.0.attn.relative_position_index"] = torch.zeros(16, 16)
    for state in (old, own.model.state_dict(), own.state_dict()):
        torch.save(state, tmp_path / "w")
        loaded = load_model("robustbench:Liu2023Comprehensive_Swin-B", tmp_path / "w")
        torch.testing.assert_close(loaded.model.state_dict(), own.state_dict())


def test_robustbench_downloads_nothing_for_a_checkpoint(robustbench, tmp_path, monkeypatch):
    """The zoo builds these two kinds with pretrained=True."""
    small = timm.create_model("test_resnet")
    with monkeypatch.context() as timm_has_it:
        timm_has_it.setattr(timm, "is_model", "some_xcit_imagenet_linf".__eq__)
        timm_has_it.setattr(timm, "create_model", lambda _, num_classes: deepcopy(small))
        counts = dict.fromkeys(robustbench.model_zoo.model_dicts, 1000)
        timm_has_it.setattr(robustbench.utils, "DATASET_CLASSES", counts, raising=False)
        timm_has_it.setattr(robustbench.data, "get_preprocessing", lambda *_: Compose([None]))
        zoo_entry(robustbench, monkeypatch, "Some-XCiT", pytest.fail)
        torch.save({k: v + 1 for k, v in small.state_dict().items()}, tmp_path / "w")
        loaded = load_model("robustbench:Some-XCiT", tmp_path / "w")
        assert loaded.model.fc.weight.equal(small.fc.weight + 1)
    zoo_entry(robustbench, monkeypatch, "Standard_R50", pytest.fail)
    own = torchvision.models.resnet50().eval()
    torch.save(own.state_dict(), tmp_path / "w")
    loaded = load_model("robustbench:imagenet/Linf/Standard_R50", tmp_path / "w")
    preset = torchvision.models.ResNet50_Weights.IMAGENET1K_V1.transforms()
    torch.testing.assert_close(on_photo(loaded), own(preset(PHOTO)[None]))


@pytest.mark.parametrize(
    ("lacking", "cure"), [("pkg_resources", "setuptools<80"), ("geotorch", "pip check")]
)
def test_a_library_that_cannot_be_imported_names_the_cure(tmp_path, monkeypatch, lacking, cure):
    (tmp_path / "robustbench.py").write_text(f"import {lacking}")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(sys.modules, lacking, None)
    for name in ("robustbench", "robustbench.eval", "jostle.loading.hubs.from_robustbench"):
        monkeypatch.delitem(sys.modules, name, raising=False)
    with pytest.raises(InputError, match=cure):
        load_model("robustbench:Standard")


@pytest.mark.parametrize("hub", ["timm", "torchvision", "hf"])
def test_a_new_head_keeps_all_other_weights_and_loads_again(tmp_path, hub):
    if hub == "hf":
        hf_folder(tmp_path, small_vit(id2label={0: "dog", 1: "cat"}), "MobileViTImageProcessor")
        spec, file, classes = f"hf:{tmp_path}", None, 2
    else:
        name = {"timm": "test_resnet", "torchvision": "squeezenet1_1"}[hub]
        build = timm.create_model if hub == "timm" else torchvision.models.get_model
        spec, file, classes = f"{hub}:{name}", tmp_path / "w", 1000
        torch.save(build(name).state_dict(), file)
    loaded = load_model(spec, file)
    assert loaded.with_classes(classes) is loaded
    fitted = loaded.with_classes(10)
    old, new = loaded.model.state_dict(), fitted.model.state_dict()
    assert [key for key in old if not old[key].equal(new[key])] == list(old)[-2:]
    torch.save(new, tmp_path / "trained")
    logits, again = (on_photo(one) for one in (fitted, load_model(spec, tmp_path / "trained")))
    torch.testing.assert_close(logits, again)
    assert getattr(logits, "logits", logits).shape == (1, 10)


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("timm:resnet17", "Unknown model"),
        ("torchvision:fcn_resnet50", "no image classifier"),
        ("torchvision:resnet50.V3", "IMAGENET1K_V2"),
    ],
)
def test_unknown_names(spec, message):
    with pytest.raises(InputError, match=message):
        load_model(spec)


@pytest.mark.parametrize(
    ("prefix", "library"), [("timm", "timm"), ("hf", "transformers"), ("robustbench",) * 2]
)
def test_a_missing_library_names_its_command(monkeypatch, prefix, library):
    monkeypatch.setitem(sys.modules, library, None)
    with pytest.raises(InputError, match=f"pip install {library}"):
        load_model(f"{prefix}:anything")
