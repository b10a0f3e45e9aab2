"""Fast, deterministic generators of images that resemble microscopy data."""

import numpy as np
from numpy.random import Generator, default_rng

from napari_biotensor.core.grid import Pixels

# In micrometers: z, y, x.
CELLS_VOXEL_SIZE = (0.6, 0.25, 0.25)
_TEXTURE_SIDE = 1024


def generate_cells(depth: int = 24, side: int = 448) -> tuple[Pixels, Pixels]:
    """Return a CZYX image of an epithelium, and the ZYX labels of its nuclei.

    The channels are DNA, membrane and mitochondria.
    """
    rng = default_rng(1)
    distortion = 5 * np.array([_make_smooth_noise(rng, side, 14) for _ in "yx"])
    y, x = np.mgrid[:side, :side] + distortion
    # The cells are the Voronoi regions of these points.
    centers = _make_jittered_grid(rng, side, 66)
    distances = np.hypot(y - centers[:, :1, None], x - centers[:, 1:, None]).astype(np.float32)
    cell_index = distances.argmin(0)
    nearest, second_nearest = np.partition(distances, 1, axis=0)[:2]
    border_distance = second_nearest - nearest

    def sample_per_cell(low: float, high: float) -> Pixels:
        """Return an image with one uniformly distributed value in each cell."""
        return np.asarray(rng.uniform(low, high, len(centers)).astype(np.float32)[cell_index])

    # Each nucleus is an ellipsoid. `major` and `minor` are coordinates in units of its semi-axes.
    angle = sample_per_cell(0, np.pi)
    dy, dx = y - centers[cell_index, 0], x - centers[cell_index, 1]
    major = (dy * np.cos(angle) + dx * np.sin(angle)) / sample_per_cell(18, 24)
    minor = (dx * np.cos(angle) - dy * np.sin(angle)) / sample_per_cell(14, 18)
    planar_radius_squared = (major**2 + minor**2).astype(np.float32)
    center_z = sample_per_cell(0.42, 0.58) * depth
    brightness = sample_per_cell(0.6, 1.0)
    membrane = np.exp(-((border_distance / 3) ** 2)) * (1 + 0.2 * _make_smooth_noise(rng, side, 5))
    chromatin_fields = [_make_smooth_noise(rng, side, 1.6) for _ in range(2)]
    filament_fields = [_make_smooth_noise(rng, side, 3.5) for _ in range(2)]
    filament_density = np.clip(_make_smooth_noise(rng, side, 3.5) + 0.3, 0, 1)
    pixels = np.empty((3, depth, side, side), np.uint16)
    labels = np.zeros((depth, side, side), np.uint16)
    noise = rng.standard_normal((side + 3 * depth, side), np.float32)
    for z in range(depth):
        radius_squared = planar_radius_squared + ((z - center_z) / (0.3 * depth)) ** 2
        ellipsoid = np.clip(4 * (1.1 - radius_squared), 0, 1)
        nucleus = ellipsoid * np.clip((border_distance - 3) / 3, 0, 1)
        labels[z] = (cell_index + 1) * (nucleus > 0.5)
        z_profile = np.sin(np.pi * (z + 0.5) / depth, dtype=np.float32) ** 0.5
        filaments = np.exp(-8 * _blend_fields(filament_fields, z / 6) ** 2) * filament_density
        signals = (
            nucleus * brightness * (1 + 0.18 * _blend_fields(chromatin_fields, z / 2)),
            z_profile * (0.8 * membrane + 0.04 * (1 - nucleus)),
            z_profile
            * filaments
            * np.clip(radius_squared - 1.1, 0, 1)
            * np.clip(1 - membrane, 0, 1)
            * np.exp(-planar_radius_squared / 5),
        )
        for channel, signal in enumerate(signals):
            pixels[channel, z] = _simulate_camera(signal, noise[3 * z + channel :][:side])
    return pixels, labels


def generate_migrating_cells(frame_count: int = 60, side: int = 512) -> Pixels:
    """Return a TYX time series of cells on random walks, which wrap around at the edges."""
    rng = default_rng(2)
    cell_count, patch_radius = 36, 32
    positions = rng.uniform(0, side, (cell_count, 2))
    headings = rng.uniform(0, 2 * np.pi, cell_count)
    sizes = rng.uniform(0.8, 1.2, cell_count)
    texture = 1 + 0.15 * _make_smooth_noise(rng, 2 * patch_radius, 1.5)
    noise = rng.standard_normal((side + frame_count, side), np.float32)
    frames = np.empty((frame_count, side, side), np.uint16)
    for t in range(frame_count):
        signal = np.zeros((side, side), np.float32)
        headings += rng.normal(0, 0.2, cell_count)
        positions += 2.2 * np.stack([np.sin(headings), np.cos(headings)], 1)
        for position, heading, size in zip(positions, headings, sizes, strict=True):
            y, x = np.ogrid[-patch_radius:patch_radius, -patch_radius:patch_radius]
            # The coordinates parallel and perpendicular to the heading.
            major = (y * np.sin(heading) + x * np.cos(heading)) / size
            minor = (y * np.cos(heading) - x * np.sin(heading)) / size
            body = np.exp(-(((major / 21) ** 2 + (minor / np.maximum(9 + major / 4, 2)) ** 2) ** 2))
            nucleus = np.exp(-((((major + 2) / 7) ** 2 + (minor / 5) ** 2) ** 3))
            rows, columns = (y + int(position[0])) % side, (x + int(position[1])) % side
            signal[rows, columns] += (0.3 * body + 0.5 * nucleus) * texture / size
        frames[t] = _simulate_camera(signal, noise[t : t + side])
    return frames


def generate_tissue(height: int = 6144, width: int = 8192) -> Pixels:
    """Return an RGB image of a tissue section stained with hematoxylin and eosin."""
    rng = default_rng(3)
    background = np.full((_TEXTURE_SIDE, _TEXTURE_SIDE, 3), (243, 241, 244), np.uint8)
    stroma = _make_stain_texture(rng, (232, 160, 195), 2.1)
    epithelium = _make_stain_texture(rng, (196, 130, 190), 0.75)
    textures = np.stack([background, stroma, epithelium]).reshape(-1, 3)

    # `texture_map` has the index of a texture for each block of `map_factor` squared pixels.
    map_factor = 8
    map_height, map_width = height // map_factor, width // map_factor
    y, x = np.ogrid[-1 : 1 : map_height * 1j, -1 : 1 : map_width * 1j]
    coarse_noise, medium_noise, fine_noise = (
        _make_smooth_noise(rng, max(map_height, map_width), sigma)[:map_height, :map_width]
        for sigma in (50, 9, 2.5)
    )
    section_field = 0.72 - x**2 - y**2 + 0.11 * coarse_noise + 0.012 * medium_noise
    gland_field = (
        medium_noise + 0.15 * fine_noise + 0.45 * np.roll(coarse_noise, map_height // 3, 0)
    )
    # In order of increasing `gland_field`: stroma, a gland's epithelium, and its empty lumen.
    section_textures = np.array([1, 2, 0])[np.digitize(gland_field, (0.25, 1.15))]
    texture_map = np.where(section_field < 0, 0, section_textures)

    # Sampling the map at jittered coordinates hides the edges of its blocks.
    pixel_indices = np.arange(_TEXTURE_SIDE**2, dtype=np.int32).reshape(_TEXTURE_SIDE, -1)
    jittered_y, jittered_x = (
        (3 * _make_smooth_noise(rng, _TEXTURE_SIDE, 3) + coordinates).astype(np.int32)
        for coordinates in divmod(pixel_indices, _TEXTURE_SIDE)
    )
    map_tile_side = _TEXTURE_SIDE // map_factor
    map_indices = np.clip(jittered_y // map_factor, 0, map_tile_side - 1) * map_tile_side
    map_indices += np.clip(jittered_x // map_factor, 0, map_tile_side - 1)
    slide = np.empty((height, width, 3), np.uint8)
    for top in range(0, height, _TEXTURE_SIDE):
        for left in range(0, width, _TEXTURE_SIDE):
            map_tile = texture_map[top // map_factor :, left // map_factor :]
            map_tile = map_tile[:map_tile_side, :map_tile_side].astype(np.int32)
            texel_indices = (map_tile * _TEXTURE_SIDE**2).take(map_indices) + pixel_indices
            tile = textures.take(texel_indices, 0)
            slide[top : top + _TEXTURE_SIDE, left : left + _TEXTURE_SIDE] = tile
    return slide


def _make_stain_texture(
    rng: Generator, eosin_color: tuple[int, int, int], nucleus_threshold: float
) -> Pixels:
    """Return a tileable RGB texture. A higher `nucleus_threshold` results in fewer nuclei."""
    fine_noise = _make_smooth_noise(rng, _TEXTURE_SIDE, 2.5)
    coarse_noise = _make_smooth_noise(rng, _TEXTURE_SIDE, 12)
    nucleus_noise = _make_smooth_noise(rng, _TEXTURE_SIDE, 3.5)
    fibers = 0.06 * fine_noise + 0.03 * coarse_noise
    nuclei = np.clip(3 * (nucleus_noise - nucleus_threshold), 0, 1)[..., None]
    eosin = 255 - (255 - np.array(eosin_color, np.float32)) * (1 + 3 * fibers[..., None])
    hematoxylin = np.array((84, 50, 138), np.float32)
    return np.clip(eosin + nuclei * (hematoxylin - eosin), 0, 255).astype(np.uint8)


def _make_smooth_noise(rng: Generator, side: int, sigma: float) -> Pixels:
    """Return periodic noise of unit variance, blurred by a Gaussian of `sigma` pixels."""
    squared_frequencies = np.fft.fftfreq(side)[:, None] ** 2 + np.fft.rfftfreq(side) ** 2
    gaussian = np.exp(-2 * (np.pi * sigma) ** 2 * squared_frequencies).astype(np.float32)
    field = np.fft.irfft2(np.fft.rfft2(rng.standard_normal((side, side), np.float32)) * gaussian)
    return np.asarray((field - field.mean()) / field.std(), np.float32)


def _make_jittered_grid(rng: Generator, side: int, spacing: int) -> Pixels:
    """Return the (y, x) points of a hexagonal grid, with random displacements."""
    y, x = np.mgrid[0 : side + spacing : spacing * 0.87, 0 : side + spacing : spacing]
    x[::2] -= spacing / 2
    return np.asarray(np.stack([y.ravel(), x.ravel()], 1) + rng.normal(0, spacing / 8, (y.size, 2)))


def _blend_fields(fields: list[Pixels], phase: float) -> Pixels:
    return fields[0] * np.float32(np.cos(phase)) + fields[1] * np.float32(np.sin(phase))


def _simulate_camera(signal: Pixels, noise: Pixels) -> Pixels:
    """Convert `signal` to camera counts, with an offset and shot noise."""
    photons = 2400 * np.maximum(signal, 0) + 20
    return np.asarray(np.maximum(100 + photons + 2 * np.sqrt(photons) * noise, 0))
