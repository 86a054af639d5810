"""Redacts the secrets in a plan before it is frozen, and restores them just before a command starts."""

from __future__ import annotations

import os
import re
from typing import Any, override

import msgspec
from msgspec.structs import replace

from ledger.redact import Redactor
from ledger.store.files import hash_bytes
from ledger.study.plan import Plan, Step

_MARKER = re.compile(r"\[redacted:[0-9a-f]{4}\+*\]")


class PlanSecrets(Redactor):
    """A reversible redactor.

    A marker contains 16 bits of its secret's hash, so a change is detected even in a setting that is wrongly redacted.
    """

    def __init__(self) -> None:
        super().__init__()
        self.secrets_by_marker: dict[str, str] = {}
        self.register_environment(os.environ.items())

    @override
    def get_marker(self, secret: str) -> str:
        """Return the unique marker of `secret`. Each hash collision adds a `+`."""
        fingerprint = hash_bytes(secret.encode())[:4]
        while self.secrets_by_marker.setdefault(f"[redacted:{fingerprint}]", secret) != secret:
            fingerprint += "+"
        return f"[redacted:{fingerprint}]"

    def redact_plan(self, plan: Plan) -> Plan:
        """Return `plan` with markers instead of its secrets."""
        # The order affects the plan's hash, since a secret is found without its name only after it is registered.
        plan = replace(plan, config=self.redact_data(plan.config))
        plan = replace(plan, conditions=self._redact_configs(plan.conditions))
        plan = replace(plan, steps={name: self._redact_step(step) for name, step in plan.steps.items()})
        if plan.task_configs:
            task_configs = {task: self._redact_configs(configs) for task, configs in plan.task_configs.items()}
            plan = replace(plan, task_configs=task_configs)
        if plan.exclude:
            exclusions = [replace(exclusion, reason=self.redact_text(exclusion.reason)) for exclusion in plan.exclude]
            plan = replace(plan, exclude=exclusions)
        return replace(plan, execution=self.redact_data(plan.execution))

    def can_restore_secrets(self, plan: Plan) -> bool:
        """Return whether the secret of every marker in `plan` is known."""
        return all(marker in self.secrets_by_marker for marker in _MARKER.findall(repr(plan)))

    def restore_secrets(self, plan: Plan) -> Plan:
        """Return `plan` with its secrets instead of markers. `can_restore_secrets` must be true for it."""
        if not self.secrets_by_marker:
            return plan
        return msgspec.convert(self._restore_value(msgspec.to_builtins(plan)), Plan)

    def _redact_configs(self, configs: dict[str, dict[str, Any]]) -> dict[str, dict[str, Any]]:
        # Each is redacted separately, so that a condition's name is not taken for the name of a secret.
        return {condition: self.redact_data(config) for condition, config in configs.items()}

    def _redact_step(self, step: Step) -> Step:
        step = replace(step, env=self.redact_data(step.env), run=self.redact_command(step.run))
        if step.resume is None:
            return step
        resume = replace(step.resume, extra_arguments=self.redact_command(step.resume.extra_arguments))
        return replace(step, resume=resume)

    def _restore_value(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self._restore_value(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self._restore_value(item) for item in value]
        if isinstance(value, str):
            # A secret may contain the marker of a secret that was redacted earlier.
            return _MARKER.sub(lambda match: self._restore_value(self.secrets_by_marker[match[0]]), value)
        return value
