"""`timm:NAME` as a MODEL. Checkpoints are tried in tests/adapting/test_command.py."""

import pytest
import timm

import mma_sim
from mma_sim.models import load_module


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    create = timm.create_model

    def without_download(name, pretrained=False, **options):
        if pretrained:
            raise OSError("no network")
        return create(name, **options)

    monkeypatch.setattr(timm, "create_model", without_download)


def test_a_timm_model_is_estimated_at_its_own_size_with_no_download():
    estimate = mma_sim.estimate("timm:test_resnet", options={"classes": "7"})
    assert (estimate.graph.inputs[0].shape, estimate.outputs[0].shape) == ((1, 3, 160, 160), (1, 7))
    assert estimate.macs == mma_sim.estimate(timm.create_model("test_resnet", num_classes=7), (1, 3, 160, 160)).macs


def test_weights_that_cannot_be_fetched_are_never_silently_random():
    with pytest.raises(mma_sim.InputError, match=r"no network.*--set pretrained=false"):
        load_module("timm:test_resnet", {})
    assert load_module("timm:test_resnet", {"pretrained": "false"}).is_untrained


@pytest.mark.parametrize(
    ("name", "message"),
    [("resnet81", "did you mean"), ("resnet18.a9_in1k", "did you mean 'resnet18.a"), ("hf-hub:a/b", "unknown timm")],
)
def test_an_unknown_name_is_refused(name, message):
    with pytest.raises(mma_sim.InputError, match=message):
        mma_sim.estimate(f"timm:{name}")


def test_a_deployment_may_take_the_targets_place():
    deployment = mma_sim.Deployment("am62a", bits=16, tidl="10.0")
    expected = mma_sim.estimate("fastscnn", target="am62a", bits=16, tidl="10.0")
    assert mma_sim.estimate("fastscnn", target=deployment).call_time_us == expected.call_time_us
    changed = mma_sim.estimate("fastscnn", target=deployment, timing="simulator")
    assert changed.deployment == mma_sim.Deployment("am62a", bits=16, tidl="10.0", timing="simulator")
