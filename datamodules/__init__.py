"""Sources of experience as LightningDataModules, and their environments and buffers."""

if not __name__.startswith("inferl."):  # a second import would duplicate its classes
    raise ImportError("Import this package as inferl.datamodules.")
