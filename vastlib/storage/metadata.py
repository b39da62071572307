"""Convert a `Config` to and from the entries of a run file's JSON metadata."""

import math
from typing import Any

from vastlib.config import Config, CustomComponent, DomainSpec
from vastlib.config.components import LABEL_PREFIX
from vastlib.config.settings import COMPONENT_SETTINGS, restore_config
from vastlib.storage.fingerprint import Fingerprint


def encode_config(config: Config) -> dict[str, Any]:
    """Return the entries that describe `config`. The storage key of a setting is its public name."""
    entries: dict[str, Any] = {
        "settings": {name: "inf" if value == math.inf else value for name, value in config.get_settings().items()},
        "arguments": config.get_arguments(),
    }
    if isinstance(config.domain, CustomComponent) and (spec := config.domain.domain_spec):
        entries["domain_spec"] = [spec.title, spec.sizes, spec.epochs, spec.has_positions, spec.one_step]
    return entries


def decode_config(entries: dict[str, Any], fingerprint: Fingerprint) -> Config:
    """Return the `Config` in `entries`. Each custom component is a label that carries its part of `fingerprint`."""
    settings = dict(entries["settings"])
    for setting in COMPONENT_SETTINGS:
        if str(settings.get(setting)).startswith(LABEL_PREFIX):
            settings[setting] = component = CustomComponent(settings[setting])
            component.stored_fingerprint = {
                name: digest for name, digest in fingerprint.items() if name.startswith(f"{setting}: ")
            }
    if "domain_spec" in entries:
        title, sizes, epochs, has_positions, one_step = entries["domain_spec"]
        settings["domain"].domain_spec = DomainSpec(title, tuple(sizes), epochs, has_positions, one_step)
    return restore_config(settings, entries.get("arguments"))
