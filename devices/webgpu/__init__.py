"""The `webgpu` device: WGSL kernels, run through wgpu on Vulkan, Metal or Direct3D."""
