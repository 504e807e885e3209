// Generated from a traced rule by `cargo xtask ptx`. Do not edit.
struct Rule {
  static constexpr int HYPERS = 4;
  static constexpr int ELEMENT_STATES = 0;
  static constexpr int ROW_STATES = 1;
  template <class Row>
  static __device__ __forceinline__ void update(Row& row, const float* hyper, float* row_state) {
    const float t2 = row_state[0];
    const float t3 = hyper[0];
    const float t4 = hyper[1];
    const float t5 = hyper[2];
    const float t6 = hyper[3];
    const float t7 = __fadd_rn(t4, t2);
    const float t8 = __fdiv_rn(t4, t7);
    const float t9 = __fsqrt_rn(t8);
    const float t10 = __fmul_rn(t3, t9);
    const float t12 = row.sum([&](float weight, float g, float* state) {
      const float t1 = g;
      const float t11 = __fmul_rn(t1, t1);
      return t11;
    });
    const float t13 = row.dim();
    const float t14 = __fdiv_rn(t12, t13);
    const float t15 = __fadd_rn(t2, t14);
    row_state[0] = t15;
    row.store([&](float& weight, float g, float* state) {
      const float t0 = weight;
      const float t1 = g;
      const float t16 = __fmul_rn(t10, t1);
      const float t17 = __fsub_rn(t0, t16);
      const float t18 = t5 < t17 ? t17 : t5;
      const float t19 = t18 < t6 ? t18 : t6;
      weight = t19;
    }, row_state);
  }
};
