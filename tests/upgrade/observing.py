"""What a test compares before and after an upgrade, to show that nothing was written or restarted."""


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
