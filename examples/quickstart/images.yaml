# A golden image, and a disk cloned from it. demo.raw.xz is an 8 MiB ext4 filesystem.
apiVersion: nodesmith.dev/v1alpha1
kind: ImageCatalog
metadata: {name: base}
spec:
  images:
    - name: demo
      file: demo.raw.xz
      checksum: sha256:5d90fbc8d9cdf05f059b0451a27934d7fe9808b994aa9814d2ad4b5c4d0555f4
---
apiVersion: nodesmith.dev/v1alpha1
kind: Disk
metadata: {name: db}
spec:
  image: base.demo
  storage: 64Mi
