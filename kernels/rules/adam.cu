// Generated from a traced rule by `cargo xtask ptx`. Do not edit.
struct Rule {
  static constexpr int HYPERS = 5;
  static constexpr int ELEMENT_STATES = 2;
  static constexpr int ROW_STATES = 2;
  template <class Row>
  static __device__ __forceinline__ void update(Row& row, const float* hyper, float* row_state) {
    const float r0 = row_state[0];
    const float r1 = row_state[1];
    const float t0 = __fmul_rn(r0, hyper[1]);
    const float t1 = t0 < __uint_as_float(0x1e3ce508u) ? __uint_as_float(0x00000000u) : t0;
    const float t2 = __fmul_rn(r1, hyper[2]);
    const float t3 = t2 < __uint_as_float(0x1e3ce508u) ? __uint_as_float(0x00000000u) : t2;
    const float t4 = __fsub_rn(__uint_as_float(0x3f800000u), t3);
    const float t5 = __fsqrt_rn(t4);
    const float t6 = __fmul_rn(hyper[0], t5);
    const float t7 = __fsub_rn(__uint_as_float(0x3f800000u), t1);
    const float t8 = __fdiv_rn(t6, t7);
    const float t9 = __fmul_rn(hyper[3], t5);
    const auto each0 = [&](float& weight, float g, float* state) {
      const float w = weight;
      const float e0 = state[0];
      const float e1 = state[1];
      const float t10 = __fmul_rn(hyper[4], w);
      const float t11 = __fadd_rn(g, t10);
      const float t12 = __fmul_rn(hyper[1], e0);
      const float t13 = __fsub_rn(__uint_as_float(0x3f800000u), hyper[1]);
      const float t14 = __fmul_rn(t13, t11);
      const float t15 = __fadd_rn(t12, t14);
      const float t16 = __fmul_rn(t11, t11);
      const float t17 = __fmul_rn(hyper[2], e1);
      const float t18 = __fsub_rn(__uint_as_float(0x3f800000u), hyper[2]);
      const float t19 = __fmul_rn(t18, t16);
      const float t20 = __fadd_rn(t17, t19);
      const float t21 = __fmul_rn(t8, t15);
      const float t22 = __fsqrt_rn(t20);
      const float t23 = __fadd_rn(t22, t9);
      const float t24 = __fdiv_rn(t21, t23);
      const float t25 = __fsub_rn(w, t24);
      state[0] = t15;
      state[1] = t20;
      weight = t25;
    };
    row_state[0] = t1;
    row_state[1] = t3;
    row.store([&](float& weight, float g, float* state) {
      each0(weight, g, state);
    }, row_state);
  }
};
