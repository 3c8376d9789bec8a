"""Step lengths and turning angles, from the coordinates of tracks."""

import re
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from ..core.arrays import Floats
from ..core.errors import format_parameter
from .frames import DataFrame
from .sequences import Sequences

MOVEMENT_COLUMNS = "step_length", "turning_angle"

_EQUATORIAL_RADIUS, _FLATTENING = 6378.137, 1 / 298.257223563  # Of WGS 84, in kilometers.
_LONGITUDE_PATTERN = re.compile(r"(?i)(?<![a-z])(lon|long|lng)(?![a-z])|longitude")
_LATITUDE_PATTERN = re.compile(r"(?i)(?<![a-z])lat(?![a-z])|latitude")
_PROJECTED_PATTERN = re.compile(r"(?i)easting|northing|utm")


def measure_tracks(
    frame: DataFrame,
    coordinates: Sequence[Hashable],
    *,
    sequence: Hashable = None,
    order: Hashable = None,
    degrees: bool | None = None,
) -> Any:
    """Add the columns `step_length` and `turning_angle` to a data frame of positions.

    A row's step leads to the next row of its track. Its angle is the turn from the previous step
    to that one, in radians from -pi to pi, and positive to the left. Both are NaN where a position
    that they need is missing, and the angle also beside a step of length 0.

    Args:
        frame: A pandas or Polars data frame, with a row for each position.
        coordinates: Two column names: x and y, or longitude and latitude.
        sequence: The column that names each row's track.
        order: The column that sorts each track.
        degrees: Whether the coordinates are degrees on WGS 84, which give steps in kilometers.
            Otherwise, steps are in their unit. By default, the names or the range must tell.

    Returns:
        A frame of the same library, with the same rows and index.

    Raises:
        ValueError: A coordinate is not a valid number, or `degrees` is required.
    """
    from .frame_writer import set_columns

    data = Sequences.from_frame(frame, coordinates, sequence=sequence, order=order)
    return set_columns(
        data, dict(zip(MOVEMENT_COLUMNS, compute_movement(data, degrees), strict=True))
    )


def read_positions(data: Sequences, degrees: bool | None) -> tuple[Floats, list[str], bool]:
    """Shape (T, 2), with east first; the names of those columns; and whether they are degrees."""
    if data.shape[1:] != (2,):
        raise ValueError(f"coordinates must name two columns, not {data.columns}")
    if data.values.dtype.kind not in "iuf":
        raise ValueError(f"coordinates must be numbers, but {data.columns} hold text")
    names, positions = list(map(str, data.columns or "xy")), data.values.astype(np.float64)
    for step, column in np.argwhere(np.isinf(positions))[:1].tolist():
        raise ValueError(
            f"{data.format_column(column)} is infinite at {data.format_location(step)}"
        )
    if _LATITUDE_PATTERN.search(names[0]) or "northing" in names[0].lower():
        names, positions = names[::-1], positions[:, ::-1]
    is_outside = np.abs(positions) > [360, 90]
    if degrees is None:
        degrees = bool(_LONGITUDE_PATTERN.search(names[0]) and _LATITUDE_PATTERN.search(names[1]))
        is_projected = (np.abs(positions) > 360).any() or _PROJECTED_PATTERN.search(names[0])
        if not degrees and not is_projected:
            is_command = format_parameter("degrees") != "degrees"
            choices = "--degrees or --projected" if is_command else "degrees=True or False"
            raise ValueError(
                f"coordinates {data.columns} may be longitude and latitude, or projected: "
                f"specify {choices}"
            )
    for step, column in np.argwhere(is_outside & degrees)[:1].tolist():
        raise ValueError(
            f"the {('longitude', 'latitude')[column]} at {data.format_location(step)} is "
            f"{positions[step, column]:g}, but must be within {(360, 90)[column]} degrees"
        )
    return positions, names, degrees


def compute_movement(data: Sequences, degrees: bool | None) -> tuple[Floats, Floats]:
    """The step lengths and turning angles of the positions in `data`, in input row order."""
    positions, _, degrees = read_positions(data, degrees)
    following = np.roll(positions, -1, axis=0)
    following[data.last_indices] = np.nan
    if degrees:
        lengths, departures = _solve_geodesics(positions, following)
        arrivals = -_solve_geodesics(following, positions)[1]
    else:
        arrivals = departures = (following - positions) @ np.array([1, 1j])
        lengths = np.abs(departures)
    turns = departures * np.roll(arrivals, 1).conj()
    angles = np.where(lengths * np.roll(lengths, 1) > 0, np.angle(turns), np.nan)
    return data.restore_row_order(lengths), data.restore_row_order(angles)


def _solve_geodesics(starts: Floats, ends: Floats) -> tuple[Floats, Any]:
    """The distances on the ellipsoid, and the initial directions as east + north * 1j.

    Each path is the arc over the chord, with the ellipsoid's curvature along it. Up to 1,000 km,
    the error is below a meter.
    """
    eccentricity = _FLATTENING * (2 - _FLATTENING)  # Squared.
    latitudes = np.radians([starts[:, 1], ends[:, 1]])
    turns = np.radians([0 * starts[:, 0], (ends[:, 0] - starts[:, 0] + 180) % 360 - 180])
    sines, cosines = np.sin(latitudes), np.cos(latitudes)
    radii = _EQUATORIAL_RADIUS / np.sqrt(1 - eccentricity * sines**2)
    points = radii * [cosines * np.cos(turns), cosines * np.sin(turns), (1 - eccentricity) * sines]
    outward, east, upward = points[:, 1] - points[:, 0]
    north, chords = (
        upward * cosines[0] - outward * sines[0],
        np.sqrt(outward**2 + east**2 + upward**2),
    )
    # The chord's angle to the horizon at each end gives the mean curvature.
    dips = -(outward * cosines[0] + upward * sines[0])
    rises = (outward * np.cos(turns[1]) + east * np.sin(turns[1])) * cosines[1] + upward * sines[1]
    half_angles = np.arcsin(((dips + rises) / 2 / np.where(chords > 0, chords, 1)).clip(-1, 1))
    return chords / np.sinc(half_angles / np.pi), east + 1j * north
