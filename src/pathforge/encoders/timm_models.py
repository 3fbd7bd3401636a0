"""Backbones that timm builds."""

from typing import Any

import timm
from timm.layers import SwiGLUPacked  # type: ignore[attr-defined]
from torch import nn

from pathforge.core.encoder_base import Preprocessing
from pathforge.encoders.backbone import Backbone, card_preprocessing
from pathforge.encoders.class_token import shorten_last_block
from pathforge.encoders.files import ModelFiles, unavailable
from pathforge.encoders.weights import load_weights
from pathforge.utils.errors import InputError, suggestion
from pathforge.utils.registries import FEATURE_EXTRACTORS
from pathforge.utils.registries.encoder_cards import EncoderCard, Pooling


def check_name(name: str) -> None:
    """Refuse a name that neither timm nor the catalogue knows."""
    try:
        known = timm.is_model(name) and timm.get_pretrained_cfg(name) is not None
    except RuntimeError:  # An unknown tag of a known architecture.
        known = False
    if not known:
        tagged = timm.list_pretrained() if "." in name else timm.list_models()
        hint = suggestion(name, [*FEATURE_EXTRACTORS.entries, *tagged])
        raise InputError(f"Unknown encoder {name!r}.{hint} See `pathforge list encoders`.")


def card_network(card: EncoderCard) -> nn.Module:
    """Build a catalogue entry's network, with random weights."""
    swiglu: dict[str, Any] = (
        {"mlp_layer": SwiGLUPacked, "act_layer": nn.SiLU} if card.swiglu else {}
    )
    return timm.create_model(card.architecture, num_classes=0, **card.arguments | swiglu)


def from_card(card: EncoderCard, files: ModelFiles, pooling: Pooling | None) -> Backbone:
    """Load a catalogue entry."""
    weights = files.weights(card.weights_file)
    network = card_network(card)
    load_weights(network, weights)
    if card.without:
        setattr(network, card.without, nn.Identity())
    return _backbone(network, card_preprocessing(card), pooling or card.pooling)


def from_name(name: str, files: ModelFiles, pooling: Pooling | None) -> Backbone:
    """Load one of timm's own models, with its published weights or local ones."""
    check_name(name)
    try:
        network = timm.create_model(name, pretrained=files.local is None, num_classes=0)
    except RuntimeError as error:
        raise InputError(f"timm cannot load {name}: {error}") from error
    except Exception as error:  # The hub's client lets those of its HTTP library through.
        raise unavailable(name, error) from error
    if files.local is not None:
        load_weights(network, files.weights())
    return _backbone(network, _own_preprocessing(network.pretrained_cfg), pooling or "pooled")


def from_config(config: dict[str, Any], files: ModelFiles, pooling: Pooling | None) -> Backbone:
    """Load a model saved in timm's format. timm's own loader would skip mismatched layers."""
    check_name(config["architecture"])
    arguments = config.get("model_args", {}) | {"num_classes": 0}
    network = timm.create_model(config["architecture"], **arguments)
    load_weights(network, files.weights())
    defaults = network.pretrained_cfg | config.get("pretrained_cfg", config)
    unpooled = arguments.get("global_pool") == ""
    default: Pooling = "cls" if unpooled else "pooled"
    return _backbone(network, _own_preprocessing(defaults), pooling or default)


def _own_preprocessing(defaults: Any) -> Preprocessing:
    # The whole tile is resized, not cropped as for ImageNet, so that no tissue goes unseen.
    return Preprocessing(
        input_px=defaults["input_size"][-1], mean=defaults["mean"], std=defaults["std"]
    )


def _backbone(network: nn.Module, preprocessing: Preprocessing, pooling: Pooling) -> Backbone:
    shorten_last_block(network, pooling)
    return Backbone(
        network,
        preprocessing,
        pooling,
        tokens=lambda network, images: network.forward_features(images),  # type: ignore[operator]
        pooled=lambda network, images: network(images),
        prefix_tokens=getattr(network, "num_prefix_tokens", 0),
    )
