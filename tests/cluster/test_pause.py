def trimtab(cluster, *words):
    process = cluster.start_trimtab(*words)
    return process.wait(), process.log()


def switch(cluster):
    return cluster.get("ConfigMap", "trimtab-history").get("data", {})


def test_pause_never_guesses_where_trimtab_runs_and_resume_leaves_the_history(cluster):
    status, log = trimtab(cluster, "pause")
    assert (status, "--history-configmap NAMESPACE/trimtab-history" in log) == (2, True)

    assert trimtab(cluster, "pause", "--history-configmap=default/trimtab-history", "--reason=an upgrade")[0] == 0
    assert switch(cluster) == {"paused": "an upgrade"}

    cluster.patch("ConfigMap", "trimtab-history", {"data": {"history.json": '{"version": 1}'}})
    status, log = trimtab(cluster, "resume")
    assert (status, "default/trimtab-history" in log) == (0, True)
    assert switch(cluster) == {"history.json": '{"version": 1}'}
