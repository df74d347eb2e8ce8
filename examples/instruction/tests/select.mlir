// RUN: npu-opt %s -p nn-to-tile,tile-to-npu,npu-to-bundles --check-results | npu-opt | filecheck %s

!half = tensor<1x2x4x16xf16>
!code = tensor<1x2x4x16xi8, #nn.format<quantization = <scale = 0.5, zero_point = 3>>>
func.func @main(%a: !half, %b: !code) -> !half {
  %y = hypot.magnitude %a, %b : !half
  func.return %y : !half
}

// CHECK: hypot.hypot <a = act[{{.*}}], b = act[{{.*}}], output = act[{{.*}}], extent = [{{.*}}, 4, 16], dtypes = [f16, i8, f16]
// CHECK: <multiplier = 0.5, zero_point = 3>
