"""Pods' root disks: building, saving and delivering their layers."""
