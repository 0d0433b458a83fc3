"""Does for a stand-in node what its kubelet and container runtime would do with a pod."""

import base64
import json
import platform
import shutil
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import api
import grpc
from containers import Container, Image, Mount, install_standin
from processes import WORK, Json, run, write

IMAGES: dict[str, Image] = {}
LIBRARIES = f"usr/lib/{platform.machine()}-linux-gnu"
RUN_NVIDIA = Path("run/nvidia")


def secret(name: str, key: str) -> str:
    return base64.b64decode(api.get("secret", name)["data"][key]).decode()


def field(number: int, value: bytes) -> bytes:
    """Of a protobuf message."""
    assert len(value) < 128
    return bytes([number << 3 | 2, len(value)]) + value


class Node:
    """Two stand-in GPUs, under a driver container like the GPU Operator's."""

    def __init__(self, name: str, driver: str) -> None:
        self.name, self.rig, self.root = name, WORK / name / "rig", WORK / name / "root"
        self.allocated: list[str] = []
        self.install_driver(driver)
        labels = {"nvidia.com/gpu.present": "true", "nvidia.com/gpu.deploy.driver": "true"}
        labels |= {"kubernetes.io/hostname": name}
        ready = {"conditions": [{"type": "Ready", "status": "True"}]}
        api.create("v1", "Node", name, metadata={"labels": labels}, status=ready)

        socket = write(self.root / "var/lib/kubelet/pod-resources/kubelet.sock")
        socket.unlink()
        calls = {"List": grpc.unary_unary_rpc_method_handler(lambda *_: self.pod_resources())}
        lister = grpc.method_handlers_generic_handler("v1.PodResourcesLister", calls)
        self.server = grpc.server(ThreadPoolExecutor(1), [lister])
        self.server.add_insecure_port(f"unix:{socket}")
        self.server.start()

    def pod_resources(self) -> bytes:
        devices = [field(1, b"nvidia.com/gpu") + field(2, gpu.encode()) for gpu in self.allocated]
        pods = [field(1, b"job") + field(2, b"team") + field(3, field(2, it)) for it in devices]
        return b"".join(field(1, pod) for pod in pods)

    def gpus(self) -> list[str]:
        return [gpu["uuid"] for gpu in json.loads((self.rig / "script.json").read_text())["gpus"]]

    def behave(self, *faults: str) -> None:
        run("rig", self.rig, *faults)

    def install_driver(self, version: str, *faults: str) -> None:
        ready = self.root / RUN_NVIDIA / "validations/.driver-ctr-ready"
        ready.unlink(missing_ok=True)
        shutil.rmtree(self.root / RUN_NVIDIA / "driver", ignore_errors=True)
        self.behave(f"driver={version}", *faults)
        for name in ["libcuda", "libnvidia-ml"]:
            install_standin(self.root / RUN_NVIDIA / "driver" / LIBRARIES, name, "1", version)
        write(ready)

    def unload_driver(self) -> None:
        (self.root / RUN_NVIDIA / "validations/.driver-ctr-ready").unlink()
        shutil.rmtree(self.rig / "host/sys/module/nvidia")


class Pod:
    """Made from a workload's template, and admitted by the API server."""

    def __init__(self, workload: str, node: Node) -> None:
        template = api.get(workload)["spec"]["template"]
        self.node, self.name = node, f"{workload.split('-')[-1]}-{node.name}"
        spec = {**template["spec"], "nodeName": node.name}
        self.object = api.create("v1", "Pod", self.name, metadata=template["metadata"], spec=spec)
        self.spec = self.object["spec"]
        self.volumes = {volume["name"]: self.prepare(volume) for volume in self.spec["volumes"]}
        for container in self.spec["initContainers"]:
            self.create(container).complete()
        self.containers = {it["name"]: self.create(it) for it in self.spec["containers"]}
        for container in self.containers.values():
            container.start()

    def restart_exited(self) -> None:
        for spec in self.spec["containers"]:
            if self.containers[spec["name"]].exit_code() is not None:
                self.containers[spec["name"]] = self.create(spec)
                self.containers[spec["name"]].start()

    def delete(self) -> None:
        for container in self.containers.values():
            container.stop()
        api.kubectl("delete", "pod", self.name, "--force")

    def prepare(self, volume: Json) -> Path:
        if volume.get("hostPath", {}).get("type") == "CharDevice":
            return Path(volume["hostPath"]["path"])
        if "hostPath" in volume:
            folder = self.node.root / volume["hostPath"]["path"][1:]
            assert folder.is_dir() or volume["hostPath"]["type"] == "DirectoryOrCreate"
            folder.mkdir(parents=True, exist_ok=True)
            return Path(folder)
        if claim := volume.get("persistentVolumeClaim"):
            folder = WORK / api.get("pvc", claim["claimName"])["metadata"]["uid"]
            group = str(self.spec["securityContext"]["fsGroup"])
            run("install", "-d", "-g", group, "-m", "2770", folder)
            return Path(folder)
        folder = Path(tempfile.mkdtemp(dir=WORK))
        folder.chmod(0o777)
        for item in volume.get("secret", {}).get("items", []):
            file = write(folder / item["path"], secret(volume["secret"]["secretName"], item["key"]))
            file.chmod(volume["secret"]["defaultMode"])
        for source in volume.get("projected", {}).get("sources", []):
            if token := source.get("serviceAccountToken"):
                bound = ["--bound-object-kind=Pod", f"--bound-object-name={self.name}"]
                text = api.kubectl("create", "token", self.spec["serviceAccountName"], *bound)
                write(folder / token["path"], text)
            elif source.get("configMap") == {"name": "kube-root-ca.crt"}:
                shutil.copy(api.AUTHORITY, folder / "ca.crt")
            else:
                for item in source["downwardAPI"]["items"]:
                    write(folder / item["path"], self.value_from(item))
        return folder

    def value_from(self, source: Json) -> str:
        if reference := source.get("secretKeyRef"):
            return secret(reference["name"], reference["key"])
        part, name = source["fieldRef"]["fieldPath"].split(".")
        return str(self.object[part][name])

    def create(self, spec: Json) -> Container:
        image = IMAGES[spec["image"]]
        env = {"KUBERNETES_SERVICE_HOST": "127.0.0.1", "KUBERNETES_SERVICE_PORT": str(api.PORT)}
        for it in spec.get("env", []):
            env[it["name"]] = it.get("value") or self.value_from(it["valueFrom"])
        mounts = [
            Mount(self.volumes[it["name"]], it["mountPath"], it.get("readOnly", False))
            for it in spec["volumeMounts"]
        ]
        context = spec["securityContext"]
        is_injected = "runtimeClassName" in self.spec and env.get("NVIDIA_VISIBLE_DEVICES") == "all"
        if is_injected or context.get("privileged"):
            # As with recent drivers, NVML lists only the processes of its own namespace.
            contexts = self.prepare({})
            mounts += [Mount(self.node.rig, "/rig"), Mount(contexts, "/rig/contexts")]
            env |= {"GPUVITALS_HOST_ROOT": "/rig/host", "STANDINS_FOLDER": "/rig"}

        words = spec.get("command", image.entrypoint) + spec.get("args", [])
        user = context.get("runAsUser", image.user)
        group = self.spec["securityContext"].get("fsGroup", user)
        services = api.get("services")["items"]
        hosts = [f"{it['metadata']['name']}.{api.NAMESPACE}.svc" for it in services]
        name = f"{self.name}.{spec['name']}"
        container = Container(name, image, words, env, mounts, user, group, hosts)
        if is_injected:
            driver = self.node.root / RUN_NVIDIA / "driver"
            shutil.copytree(driver, container.root, symlinks=True, dirs_exist_ok=True)
        return container
