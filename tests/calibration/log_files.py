"""Made-up logs in the formats of TI's tools."""

from tests.onnx_builder import OnnxBuilder

PERFSIM_HEADER = (
    " lyrNum , LyrType,Fr,Fc,Grp,strdX,strdY,Ni,No,InW,InH,outW,outH,procTime(us),LayerCycles,kernelOnlyCycles,"
    "inVol(KB),outVol(KB),wtVol(KB),srcMem-IN,dstMem-IN,srcMem-OUT,dstMem-OUT,"
)
PERFSIM_FOOTER = """\
-------------------------Network summary-----------------------
Total Network Cycles (mega)       =     0.10
********* Configuration Parameters *************
CPUFREQ_MHZ    = 1000
MATPANELSIZE   = 32
MSMCSIZE_KB    = 1024
LOOPSETUP_CYCLES = 75
DATATYPE       = 0
"""
SDK8_HEADER = (
    " lyrNum , LyrType,Fr,Fc,Grp,strdX,strdY,Ni,No,InW,InH,outW,outH,procTime(us),procCycle,CoreLoopCycles,"
    "inVol(KB),outVol(KB),wtVol(KB),srcMem-IN,dstMem-IN,srcMem-OUT,dstMem-OUT,"
)
LAYER_INFO = "0 0 x \n1 1 x_netFormat \n2 2 t1 \n3 3 t2 \n4 4 t3 \n5 5 t4_netFormat \n6 6 t4 \n7 0 x \n"
BOARD_CYCLES = {1: 9000, 2: 52000, 3: 31000, 4: 1_250_000, 5: 17000, 6: 21000}


def small_model(path):
    """conv0 + relu1 -> conv2 (depthwise) -> conv3 (1x1) -> add4, which write t1 to t4."""
    net = OnnxBuilder()
    first = net.op("Relu", net.conv(net.input((1, 3, 64, 64)), 3, 32, stride=2))
    net.op("Add", first, net.conv(net.conv(first, 32, 32, group=32), 32, 32, kernel=1))
    return net.save(path)


def layer_info(*names):
    return "".join(f"{index} {index} {name} \n" for index, name in enumerate(names))


def board_table(cycles=BOARD_CYCLES):
    rows = [f"{index:6},{count:15},{count // 2:15},{count // 2 + 50:15}," for index, count in cycles.items()]
    header = " Layer,   Layer Cycles,kernelOnlyCycles, coreLoopCycles,"
    return "\n".join([header, *rows, f" Sum of Layer Cycles {sum(cycles.values())} ", ""])


def perfsim_row(index, cycles, inputs, outputs, side, kernel=1, groups=1, stride=1, **settings):
    """`settings` may give the layer's `kind`, its `out_side`, `source` and `sink` memories, and its values' widths."""
    kind, value_bytes = settings.get("kind", "Convolution"), settings.get("value_bytes", 1)
    out_side = settings.get("out_side", side // stride)
    weight_bytes = outputs * (inputs // groups * kernel**2 + 4) * value_bytes * (kind == "Convolution")
    volumes = (inputs * side**2 * settings.get("input_bytes", 1), outputs * out_side**2 * value_bytes, weight_bytes)
    cells = [index, f"TIDL_{kind}Layer", kernel, kernel, groups, stride, stride, inputs, outputs, side, side]
    cells += [out_side, out_side, *(f"{value:.2f}" for value in (cycles / 1e3, cycles, cycles / 2))]
    cells += [f"{volume / 1024:.2f}" for volume in volumes]
    cells += [settings.get("source", "MSMC"), "L2", "NONE", settings.get("sink", "MSMC")]
    return "".join(f"{cell:>8}," for cell in cells)


def perfsim_table(rows=None):
    """By default, that of `small_model`."""
    rows = rows or [
        perfsim_row(1, 9000, 3, 3, 64, kind="DataConvert", source="DDR", input_bytes=4),
        perfsim_row(2, 52000.5, 3, 32, 64, kernel=3, stride=2),
        perfsim_row(3, 31000, 32, 32, 32, kernel=3, groups=32),
        perfsim_row(4, 1_250_000, 32, 32, 32),
        perfsim_row(5, 17000, 64, 32, 32, kind="EltWise"),
        perfsim_row(6, 21000, 32, 32, 32, kind="DataConvert", sink="DDR", value_bytes=4),
    ]
    return "\n".join([PERFSIM_HEADER, *rows, PERFSIM_FOOTER])


def sdk8_table(rows):
    """SDK 8's form: other names for columns and types, and a row for the input and the output."""
    rows = [perfsim_row(0, 0, 3, 3, 64, kind="Data"), *rows, perfsim_row(len(rows) + 1, 0, 32, 0, 32, kind="Data")]
    body = "\n".join(rows).replace("Convolution", "Conv").replace("TIDL_", "").replace("Layer", "")
    return "\n".join([SDK8_HEADER, body, PERFSIM_FOOTER + "Release version = TI_NETWORK_COMPILER_08.05.00\n"])
