apiVersion: v2
name: mlcc
description: Congestion control that makes training jobs take turns on shared links
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
