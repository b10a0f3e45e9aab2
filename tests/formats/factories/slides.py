"""Write vendor TIFF formats (SVS, QPTIFF, LSM, NDPI) with the layout that the instruments use."""

import io
import struct

import numpy as np
import tifffile
from PIL import Image

NO_TIFFFILE_METADATA = {"metadata": None, "software": False}


def write_svs(path, levels, extra_pages=(), pixel_size="0.25", tile=(16, 16), compression="zlib"):
    """Write an SVS file. An extra page is `(second_description_line, pixels, page_options)`."""
    with tifffile.TiffWriter(path) as tiff:

        def write_page(pixels, text, **options):
            description = f"Aperio Image Library v12\r\n{text}"
            options |= NO_TIFFFILE_METADATA
            tiff.write(pixels, description=description, photometric="rgb", **options)

        for index, level in enumerate(levels):
            # The resolution tags that the scanner writes are unrelated to its pixel size.
            options = {"tile": tile, "compression": compression, "resolution": (55, 55)}
            write_page(level, f"{level.shape}|AppMag = 40|MPP = {pixel_size}", **options)
            if index == 0:
                write_page(level[::2, ::2], "thumbnail")
        for text, pixels, options in extra_pages:
            write_page(pixels, text, **options)
    return path


def write_qptiff(path, levels, channels, pixel_size=0.5):
    """Write `levels` with the axes c, y, x. A channel is an XML fragment with name and color."""
    with tifffile.TiffWriter(path, bigtiff=True) as tiff:

        def write_page(pixels, image_type, channel_xml="", **options):
            root = "PerkinElmer-QPI-ImageDescription"
            description = f"<{root}><ImageType>{image_type}</ImageType>{channel_xml}</{root}>"
            tiff.write(
                pixels,
                description=description,
                software="PerkinElmer-QPI",
                metadata=None,
                resolution=(1e4 / pixel_size, 1e4 / pixel_size),
                resolutionunit="centimeter",
                **options,
            )

        associated_image = np.full((*levels[-1].shape[1:], 3), 200, "u1")[::2, ::2]
        for index, level in enumerate(levels):
            image_type = "ReducedResolution" if index else "FullResolution"
            for plane, channel_xml in zip(level, channels, strict=True):
                write_page(plane, image_type, channel_xml, tile=(16, 16), compression="lzw")
            if index == 0:
                write_page(associated_image, "Thumbnail")
        write_page(associated_image, "Overview")
        write_page(associated_image, "Label")
    return path


def write_lsm(path, pixels, voxel_size, channels=(), interval=0.0):
    """Write `pixels` with the axes t, z, c, y, x. `voxel_size` is in meters, in z, y, x order."""
    time_count, depth, channel_count, height, width = pixels.shape
    info = np.zeros((), tifffile.TIFF.CZ_LSMINFO)
    entries = {
        "MagicNumber": 0x0400494C, "StructureSize": info.nbytes, "ScanType": 6,
        "DimensionTime": time_count, "DimensionZ": depth, "DimensionChannels": channel_count,
        "DimensionY": height, "DimensionX": width, "TimeIntervall": interval,
        **{f"VoxelSize{axis}": step for axis, step in zip("ZYX", voxel_size, strict=True)},
    }  # fmt: skip
    for key, value in entries.items():
        info[key] = value
    layout = {
        "photometric": "minisblack",
        "planarconfig": "separate" if channel_count > 1 else None,
    }
    with tifffile.TiffWriter(path) as tiff:
        tags = [(34412, "B", info.nbytes, info.tobytes(), False)]
        for planes in pixels.reshape(-1, channel_count, height, width):
            tiff.write(planes.squeeze(), extratags=tags, **layout, **NO_TIFFFILE_METADATA)
            thumbnail = np.zeros((3, height // 2, width // 2), "u1")
            tiff.write(
                thumbnail, photometric="rgb", planarconfig=2, subfiletype=1, **NO_TIFFFILE_METADATA
            )
            tags = []
    content = path.read_bytes()
    original_info = info.tobytes()
    info["OffsetChannelColors"] = len(content)
    colors = b"".join(bytes([*color, 0]) for _, color in channels)
    names = b"".join(
        struct.pack("<I", len(name) + 1) + name.encode() + b"\0" for name, _ in channels
    )
    names_offset = 24 + len(colors)
    count = len(channels)
    header = struct.pack("<6I", names_offset + len(names), count, count, 24, names_offset, 0)
    path.write_bytes(content.replace(original_info, info.tobytes()) + header + colors + names)
    return path


def write_ndpi(path, pages, pixel_size=0.25):
    """Write `pages` of `(rgb_pixels, magnification)`. The macro image has magnification -1.

    A page is one JPEG strip. Restart markers, whose offsets a tag lists, divide it into tiles.
    """
    content = bytearray(b"II*\0" + bytes(8))
    pointer_offset = 4
    for pixels, magnification in pages:
        stream = io.BytesIO()
        Image.fromarray(pixels).save(stream, "JPEG", subsampling=0, restart_marker_blocks=2)
        jpeg = stream.getvalue()
        tile_offsets = [jpeg.index(b"\xff\xda") + 14]
        tile_offsets += [
            offset + 2
            for offset in range(tile_offsets[0], len(jpeg))
            if jpeg[offset] == 255 and jpeg[offset + 1] >> 3 == 26
        ]
        pixels_per_cm = (round(1e4 / pixel_size), 1)
        tags = {
            256: ("I", pixels.shape[1]), 257: ("I", pixels.shape[0]), 258: ("H", 8, 8, 8),
            259: ("H", 7), 262: ("H", 6), 271: ("c", *(bytes([c]) for c in b"Hamamatsu\0")),
            273: ("I", len(content)), 277: ("H", 3), 278: ("I", pixels.shape[0]),
            279: ("I", len(jpeg)), 282: ("R", *pixels_per_cm), 283: ("R", *pixels_per_cm),
            296: ("H", 3), 530: ("H", 1, 1), 65420: ("I", 1), 65421: ("f", magnification),
            **({65426: ("I", *tile_offsets)} if magnification > 0 else {}),
        }  # fmt: skip
        content += jpeg
        ifd = struct.pack("<H", len(tags))
        for tag_code, (value_format, *values) in tags.items():
            data = struct.pack(f"<{len(values)}{value_format.replace('R', 'I')}", *values)
            if len(data) > 4:
                data_offset = len(content)
                content += data
                data = struct.pack("<I", data_offset)
            field_type = {"c": 2, "H": 3, "I": 4, "R": 5, "f": 11}[value_format]
            count = 1 if value_format == "R" else len(values)
            ifd += struct.pack("<HHI", tag_code, field_type, count) + data.ljust(4, b"\0")
        content[pointer_offset : pointer_offset + 8] = struct.pack("<Q", len(content))
        pointer_offset = len(content) + len(ifd)
        # The offset of the next IFD takes 8 bytes, followed by 4 bytes per tag for its high bits.
        content += ifd + bytes(8 + 4 * len(tags))
    path.write_bytes(content)
    return path
