find_package(OpenMP REQUIRED)
add_library(kernels SHARED kernels.c)
target_link_libraries(kernels PRIVATE OpenMP::OpenMP_C)
