apiVersion: v2
name: edgewake
description: A Kafka worker that keeps embeddings fresh
type: application
version: 0.3.0
appVersion: "0.3.0"
kubeVersion: ">=1.25.0-0"
