apiVersion: v1
kind: LimitRange
metadata:
  name: limits
