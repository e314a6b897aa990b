"""What a test compares before and after an upgrade, to show that nothing was written or restarted."""

import time
from datetime import datetime

from tests.support.waiting import eventually


def versions(cluster, *references):
    """The resourceVersion of each KIND/NAME, which any write changes."""
    return {each: cluster.get(*each.split("/"))["metadata"]["resourceVersion"] for each in references}


def rollouts(cluster, *apps):
    """The generation of each Deployment, which a restart changes, and the uids of its Pods."""
    return {
        app: {
            "generation": cluster.get("deployment", app)["metadata"]["generation"],
            "pods": {pod["metadata"]["uid"] for pod in cluster.pods(app)},
        }
        for app in apps
    }


def wait_until_clearly_after(timestamp):
    """Kubernetes keeps whole seconds and Keyturn allows for a second of skew, so closer events cannot be ordered."""
    eventually(lambda: time.time() > datetime.fromisoformat(timestamp).timestamp() + 2)
