// Generated from a traced rule by `cargo xtask ptx`. Do not edit.
struct Rule {
  static constexpr int HYPERS = 4;
  static constexpr int ELEMENT_STATES = 1;
  static constexpr int ROW_STATES = 0;
  template <class Row>
  static __device__ __forceinline__ void update(Row& row, const float* hyper, float* row_state) {
    const float t3 = hyper[0];
    const float t4 = hyper[1];
    const float t5 = hyper[2];
    const float t6 = hyper[3];
    const float t13 = __uint_as_float(0x00000000u);
    row.store([&](float& weight, float g, float* state) {
      const float t0 = weight;
      const float t1 = g;
      const float t2 = state[0];
      const float t7 = __fmul_rn(t6, t0);
      const float t8 = __fadd_rn(t1, t7);
      const float t9 = __fmul_rn(t4, t2);
      const float t10 = __fadd_rn(t9, t8);
      const float t11 = __fmul_rn(t4, t10);
      const float t12 = __fadd_rn(t8, t11);
      const float t14 = t13 < t5 ? t12 : t10;
      const float t15 = __fmul_rn(t3, t14);
      const float t16 = __fsub_rn(t0, t15);
      state[0] = t10;
      weight = t16;
    }, row_state);
  }
};
