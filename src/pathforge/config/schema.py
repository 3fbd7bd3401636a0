"""The configuration's JSON Schema, widened to the forms that its validators accept."""

from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue

from pathforge.config.base import listed
from pathforge.config.config import Config
from pathforge.config.extraction import EncoderChoice
from pathforge.config.loading import TEXT_KEY
from pathforge.config.optimization import Dimension
from pathforge.config.retrieval import StrategyChoice
from pathforge.utils import registries

_NAMED = {"task": registries.TASKS, "backend": registries.SLIDE_PROCESSORS}
# The other spellings that a validator turns into the declared ones.
_ALSO: dict[str, list[Any]] = {
    "color_norm": ["none", "None"],
    "objective_mode": ["maximize", "minimize"],
    "pruner": [None, "None", "NopPruner"],
    "segmentation_method": [None],
}


def config_schema() -> dict[str, Any]:
    """Return a schema for editors. ``pathforge check`` also applies the rules between keys."""
    return {
        "$schema": _AsTyped.schema_dialect,
        **Config.model_json_schema(schema_generator=_AsTyped),
    }


def _names(registry: registries.Registry) -> JsonSchemaValue:
    """An editor offers the built-in names, and accepts those of plugins."""
    shipped = [name for name, entry in registry.entries.items() if isinstance(entry.target, str)]
    return {"type": "string", "examples": shipped}


class _AsTyped(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def generate_inner(self, schema: Any) -> JsonSchemaValue:
        """Pydantic leaves a bound that follows a validator under its own name."""
        found, names = super().generate_inner(schema), self.ValidationsMapping.numeric
        for key in found.keys() & names.keys():
            found[names[key]] = found.pop(key)
        return found

    def function_before_schema(self, schema: Any) -> JsonSchemaValue:
        declared = super().function_before_schema(schema)
        is_axis = schema["function"]["function"] is listed
        return {"anyOf": [declared, declared["items"]]} if is_axis else declared

    def function_after_schema(self, schema: Any) -> JsonSchemaValue:
        owner = getattr(schema["function"]["function"], "__self__", None)
        is_name = isinstance(owner, registries.Registry)
        return _names(owner) if is_name else super().function_after_schema(schema)  # type: ignore[arg-type]

    def model_schema(self, schema: Any) -> JsonSchemaValue:
        model = schema["cls"]
        if issubclass(model, EncoderChoice | StrategyChoice):
            name = _names(getattr(model, "registry", registries.FEATURE_EXTRACTORS))
            return {"anyOf": [name, {"type": "object", "minProperties": 1, "maxProperties": 1}]}
        section = super().model_schema(schema)
        keys = section["properties"]
        for key, declared in keys.items():
            if key in _NAMED and "enum" not in declared:
                declared["examples"] = _names(_NAMED[key])["examples"]
            if key in _ALSO:
                words = {"enum": _ALSO[key]}
                if key == "color_norm":  # Either spelling may also stand in the axis's list.
                    declared["anyOf"][0]["items"] = {"anyOf": [declared["anyOf"][1], words]}
                keys[key] = {"anyOf": [declared, words]}
            elif TEXT_KEY.search(key) or key in ("time", "constraint"):
                keys[key] = {"anyOf": [declared, {"type": ["number", "boolean"]}]}
        if model is Dimension:
            keys["type"] = keys["kind"]
            return {"anyOf": [section | {"required": []}, {"type": "array"}]}
        return section if section.get("required") else section | {"type": ["object", "null"]}
