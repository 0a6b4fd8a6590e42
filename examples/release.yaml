# A manifest for `trimtab plan --add` and `--how-many`.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: checkout
  namespace: shop
spec:
  replicas: 3
  selector:
    matchLabels: {app: checkout}
  template:
    metadata:
      labels: {app: checkout}
    spec:
      containers:
        - name: checkout
          image: example.com/checkout:1
          resources:
            requests: {cpu: "1", memory: 1Gi}
