# `make`, then compare ./app with ./app.fast.
app.fast: app
	subptx optimize $< -o $@

app: main.cpp product.cu ../sgemm.cu
	nvcc -O2 -arch=sm_90a main.cpp product.cu -o $@
