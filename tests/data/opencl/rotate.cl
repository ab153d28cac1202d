kernel void rotate_by(global float* out, local float* cells, constant float* in, int by) {
  const int t = get_local_id(0);
  cells[t] = in[get_global_id(0)];
  barrier(CLK_LOCAL_MEM_FENCE);
  out[get_global_id(0)] = cells[(t + by) % get_local_size(0)];
}

__attribute__((reqd_work_group_size(64, 1, 1))) kernel void ratio(global float* out, global const float* in) {
  const int i = get_global_id(0);
  out[i] = in[i] / (in[i] + 3.0f);
}

kernel void spin(global volatile int* flag) {
  while (!*flag) {}
}
