// Generated from a traced rule by `cargo xtask ptx`. Do not edit.
struct Rule {
  static constexpr int HYPERS = 5;
  static constexpr int ELEMENT_STATES = 2;
  static constexpr int ROW_STATES = 2;
  template <class Row>
  static __device__ __forceinline__ void update(Row& row, const float* hyper, float* row_state) {
    const float r0 = row_state[0];
    const float r1 = row_state[1];
    const float t0 = __fmul_rn(hyper[0], hyper[4]);
    const float t1 = __fsub_rn(__uint_as_float(0x3f800000u), t0);
    const float t2 = __fmul_rn(r0, hyper[1]);
    const float t3 = t2 < __uint_as_float(0x1e3ce508u) ? __uint_as_float(0x00000000u) : t2;
    const float t4 = __fmul_rn(r1, hyper[2]);
    const float t5 = t4 < __uint_as_float(0x1e3ce508u) ? __uint_as_float(0x00000000u) : t4;
    const float t6 = __fsub_rn(__uint_as_float(0x3f800000u), t5);
    const float t7 = __fsqrt_rn(t6);
    const float t8 = __fmul_rn(hyper[0], t7);
    const float t9 = __fsub_rn(__uint_as_float(0x3f800000u), t3);
    const float t10 = __fdiv_rn(t8, t9);
    const float t11 = __fmul_rn(hyper[3], t7);
    const auto each0 = [&](float& weight, float g, float* state) {
      const float w = weight;
      const float e0 = state[0];
      const float e1 = state[1];
      const float t12 = __fmul_rn(w, t1);
      const float t13 = __fmul_rn(hyper[1], e0);
      const float t14 = __fsub_rn(__uint_as_float(0x3f800000u), hyper[1]);
      const float t15 = __fmul_rn(t14, g);
      const float t16 = __fadd_rn(t13, t15);
      const float t17 = __fmul_rn(g, g);
      const float t18 = __fmul_rn(hyper[2], e1);
      const float t19 = __fsub_rn(__uint_as_float(0x3f800000u), hyper[2]);
      const float t20 = __fmul_rn(t19, t17);
      const float t21 = __fadd_rn(t18, t20);
      const float t22 = __fmul_rn(t10, t16);
      const float t23 = __fsqrt_rn(t21);
      const float t24 = __fadd_rn(t23, t11);
      const float t25 = __fdiv_rn(t22, t24);
      const float t26 = __fsub_rn(t12, t25);
      state[0] = t16;
      state[1] = t21;
      weight = t26;
    };
    row_state[0] = t3;
    row_state[1] = t5;
    row.store([&](float& weight, float g, float* state) {
      each0(weight, g, state);
    }, row_state);
  }
};
