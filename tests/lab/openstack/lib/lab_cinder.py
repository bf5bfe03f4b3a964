"""A Cinder back end whose volumes hold nothing, and cannot be attached."""

from typing import Any

from cinder.volume import driver


class Driver(driver.VolumeDriver):
    def check_for_setup_error(self) -> None:
        pass

    def create_volume(self, volume: Any) -> None:
        pass

    def delete_volume(self, volume: Any) -> None:
        pass

    def ensure_export(self, context: Any, volume: Any) -> None:
        pass

    def remove_export(self, context: Any, volume: Any) -> None:
        pass

    def get_volume_stats(self, refresh: bool = False) -> dict[str, Any]:
        return dict(
            volume_backend_name="lab",
            vendor_name="lab",
            driver_version="1",
            storage_protocol="none",
            total_capacity_gb=100_000,
            free_capacity_gb=100_000,
            reserved_percentage=0,
        )
