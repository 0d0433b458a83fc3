"""What the chart renders and refuses, without a cluster."""

import unittest

import yaml
from processes import REPOSITORY, Json, attempt, run

CHART = REPOSITORY / "deploy/helm/gpuvitals"
IMAGE = "--set=image.repository=gpuvitals"


def render(*flags: str) -> dict[str, Json]:
    objects = yaml.safe_load_all(run("helm", "template", "gpuvitals", CHART, IMAGE, *flags))
    return {it["kind"]: it for it in objects if it}


def pod_of(workload: Json) -> Json:
    return workload["spec"]["template"]["spec"]


class Chart(unittest.TestCase):
    def test_it_passes_lint_and_has_the_binarys_version(self) -> None:
        run("helm", "lint", "--strict", CHART, IMAGE, "--set=agent.nodeCondition=true")
        version = yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"]
        self.assertEqual(run("gpuvitals", "--version").split(), ["gpuvitals", version])

    def test_mistakes_are_refused_with_the_reason(self) -> None:
        twins = '[{"name": "a", "image": "x"}, {"name": "a", "image": "y"}]'
        for flag, reason in [
            ("--set=image.repository=", "build the Dockerfile"),
            ("--set-json=stacks=[]", "there is nothing to test"),
            ("--set=stacks=null", "there is nothing to test"),
            ("--set=stacks[0].name=train", "image"),
            (f"--set-json=stacks={twins}", "two stacks are called a"),
            ("--set=collector.replicas=2", "SQLite takes one collector"),
            ("--set=agent.nodeConditon=true", "nodeConditon"),
        ]:
            with self.subTest(flag):
                self.assertIn(reason, attempt("helm", "template", CHART, IMAGE, flag).stderr)

    def test_images_get_no_privilege_credential_or_gpu_from_the_scheduler(self) -> None:
        pod = pod_of(render("--set=agent.nodeCondition=true")["DaemonSet"])
        _, stack = pod["containers"]
        self.assertEqual(stack["securityContext"]["capabilities"], {"drop": ["ALL"]})
        volumes = {it["name"]: it for it in pod["volumes"]}
        mounted = [volumes[it["name"]] for it in stack["volumeMounts"]]
        of_the_node = [it["hostPath"]["path"] for it in mounted if "emptyDir" not in it]
        self.assertEqual(of_the_node, ["/dev/null"])
        self.assertIs(pod["automountServiceAccountToken"], False)
        self.assertNotIn("nvidia.com", str([it["resources"] for it in pod["containers"]]))
        self.assertNotIn("ClusterRole", render())

    def test_the_runtime_is_asked_for_all_gpus_by_a_mount_too(self) -> None:
        def asks(*flags: str) -> bool:
            _, stack = pod_of(render(*flags)["DaemonSet"])["containers"]
            paths = [it["mountPath"] for it in stack["volumeMounts"]]
            return "/var/run/nvidia-container-devices/all" in paths

        some = '[{"name": "a", "image": "x", "env": {"NVIDIA_VISIBLE_DEVICES": 0}}]'
        self.assertTrue(asks())
        self.assertFalse(asks("--set=stackAccess=nri") or asks(f"--set-json=stacks={some}"))

    def test_the_nri_plugin_is_asked_in_place_of_a_runtime_class(self) -> None:
        template = render("--set=stackAccess=nri")["DaemonSet"]["spec"]["template"]
        self.assertNotIn("runtimeClassName", template["spec"])
        _, stack = template["spec"]["containers"]
        key = f"nvidia.cdi.k8s.io/container.{stack['name']}"
        self.assertIn(key, template["metadata"]["annotations"])

    def test_a_database_takes_the_place_of_the_volume(self) -> None:
        objects = render("--set=collector.database.secret=fleet,collector.replicas=3")
        self.assertNotIn("PersistentVolumeClaim", objects)
        self.assertEqual(objects["Deployment"]["spec"]["replicas"], 3)
        pod = pod_of(objects["Deployment"])
        url = {"secretKeyRef": {"name": "fleet", "key": "url"}}
        for container in pod["initContainers"] + pod["containers"]:
            self.assertIn({"name": "GPUVITALS_DB", "valueFrom": url}, container["env"])
            mounts = {mount["mountPath"]: mount["name"] for mount in container["volumeMounts"]}
            volumes = {volume["name"]: volume for volume in pod["volumes"]}
            files = volumes[mounts["/etc/gpuvitals/database"]]
            self.assertEqual(files["secret"]["secretName"], "fleet")

    def test_settings_become_flags_word_for_word(self) -> None:
        values = '{"a": true, "b": false, "c": 5000000, "d": ["x: \\"y\\"", "$(HOME)"]}'
        agent, _ = pod_of(render(f"--set-json=agent.settings={values}")["DaemonSet"])["containers"]
        self.assertEqual(agent["args"][-4:], ["--a", "--c=5000000", '--d=x: "y"', "--d=$$(HOME)"])

    def test_rules_and_dashboards_are_the_shipped_ones(self) -> None:
        objects = render("--api-versions=monitoring.coreos.com/v1/PrometheusRule")
        rules = (REPOSITORY / "deploy/prometheus/alerts.yml").read_text()
        self.assertEqual(objects["PrometheusRule"]["spec"], yaml.safe_load(rules))
        files = sorted((REPOSITORY / "deploy/grafana/dashboards").glob("*.json"))
        self.assertEqual([*objects["ConfigMap"]["data"].values()], [it.read_text() for it in files])
        self.assertNotIn("PrometheusRule", render())

    def test_runbook_links_lead_to_the_sites_manual(self) -> None:
        operator = "--api-versions=monitoring.coreos.com/v1/PrometheusRule"
        objects = render(operator, "--set=monitoring.manualUrl=https://example.com/manual/")
        rule = objects["PrometheusRule"]["spec"]["groups"][0]["rules"][0]
        link = "https://example.com/manual/guides/operate/runbook.md#gpuvitalsbadupgrade"
        self.assertEqual(rule["annotations"]["runbook_url"], link)
