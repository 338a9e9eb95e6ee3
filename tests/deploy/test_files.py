"""The deployment files agree with each other and with the product."""

import re
import subprocess

import click
import yaml

from stream_ad.cli.main import cli
from stream_ad.cli.options import option_keys
from tests.deploy.support import DEPLOY, ROOT, read_yaml, rules, tool


def command(name):
    return cli.get_command(click.Context(cli), name)


def test_promtool_accepts_the_configuration_and_the_rules_pass_their_tests():
    for arguments in (["check", "config", "prometheus.yml"], ["test", "rules", "rules.test.yml"]):
        subprocess.run([tool("promtool"), *arguments], cwd=DEPLOY / "prometheus", check=True)


def test_each_rule_has_a_test_and_a_runbook_entry():
    tests = (DEPLOY / "prometheus/rules.test.yml").read_text()
    entries = re.findall(r"^## (\w+)\n\n\*\*(\w+)", (ROOT / "docs/runbook.md").read_text(), re.MULTILINE)
    assert entries == [(rule["alert"], rule["labels"]["severity"].title()) for rule in rules()]
    for rule in rules():
        assert f'alertname="{rule["alert"]}"' in tests
        assert rule["annotations"]["runbook"] == f"docs/runbook.md#{rule['alert'].lower()}"


def test_containers_use_only_flags_and_variables_that_exist():
    services = read_yaml("compose.yaml")["services"]
    for service in ("worker", "replay"):
        name, *arguments = services[service]["command"]
        assert command(name).make_context(name, arguments).params["kafka_bootstrap"] == "kafka:19092"
    known = {f"STREAM_AD_{key.upper()}" for key in option_keys(command("run"))}
    for name in ("Dockerfile", "compose.yaml", "kubernetes/kustomization.yaml"):
        assert set(re.findall(r"STREAM_AD_\w+", (DEPLOY / name).read_text())) <= known


def test_compose_mounts_files_that_exist_and_publishes_only_on_loopback():
    for service in read_yaml("compose.yaml")["services"].values():
        assert all(port.startswith("127.0.0.1:") for port in service.get("ports", []))
        mounts = [volume.split(":")[0] for volume in service.get("volumes", []) if volume.startswith(".")]
        assert all((DEPLOY / mount).exists() for mount in mounts)


def test_kubernetes_probes_the_port_that_the_image_serves():
    deployment = next(yaml.safe_load_all((DEPLOY / "kubernetes/deployment.yaml").read_text()))
    (container,) = deployment["spec"]["template"]["spec"]["containers"]
    (port,) = container["ports"]
    assert f"STREAM_AD_HTTP=0.0.0.0:{port['containerPort']}" in (DEPLOY / "Dockerfile").read_text()
    assert container["readinessProbe"]["httpGet"] == {"path": "/readyz", "port": port["name"]}
    assert container["livenessProbe"]["httpGet"] == {"path": "/healthz", "port": port["name"]}
