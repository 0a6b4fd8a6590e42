"""One plugin for each feature of the API, under kube-scheduler's names."""
