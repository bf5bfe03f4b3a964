"""Magnum's Fedora CoreOS Heat driver, pointed at the lab's small templates.

Create, resize, delete and status polling are Magnum's own, unchanged.
"""

from pathlib import Path
from typing import Any

import yaml
from magnum.drivers.k8s_fedora_coreos_v1 import driver, template_def

TEMPLATE = Path(__file__).resolve().parent.parent / "templates" / "cluster.yaml"


class Definition(template_def.FCOSK8sTemplateDefinition):
    template_path = str(TEMPLATE)

    def get_params(
        self, context: Any, cluster_template: Any, cluster: Any, **kwargs: Any
    ) -> dict[str, Any]:
        labels = self._get_relevant_labels(cluster, kwargs)
        params = super().get_params(context, cluster_template, cluster, **kwargs)
        for name, value in labels.items():
            if name.startswith("lab_"):
                params[name] = value

        # Heat refuses a parameter that the template does not declare.
        declared = yaml.safe_load(TEMPLATE.read_text())["parameters"]
        return {name: value for name, value in params.items() if name in declared}

    def get_env_files(
        self, cluster_template: Any, cluster: Any, nodegroup: Any = None
    ) -> list[str]:
        return []


class Driver(driver.Driver):
    """Magnum loads it through the entry point that `lab_config` writes."""

    def get_template_definition(self) -> Definition:
        return Definition()

    def get_nodegroup_extra_params(self, cluster: Any, osc: Any) -> dict[str, Any]:
        return {}

    def get_monitor(self, context: Any, cluster: Any) -> None:
        # No Kubernetes API stands behind api_address: never call it.
        return None
