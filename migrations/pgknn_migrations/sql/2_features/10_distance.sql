-- Exact float64 distances between rows given as arrays of axes.
--
-- Postgres raises an error where a float8 overflows or underflows. Searches use ordinary arithmetic first, and
-- turn to the safe functions here only after such an error.

-- a * b, with 0 for an underflow and 1e300 for an overflow.
CREATE OR REPLACE FUNCTION knn._safe_multiply(a float8, b float8) RETURNS float8
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE WHEN a = 0 OR b = 0 THEN 0
            WHEN ln(abs(a)) + ln(abs(b)) < -740 THEN 0
            WHEN ln(abs(a)) + ln(abs(b)) > 690 THEN sign(a) * sign(b) * 1e300
            ELSE a * b END;

-- Likewise a / b, for values that are not negative, and 0 where b is 0.
CREATE OR REPLACE FUNCTION knn._safe_divide(a float8, b float8) RETURNS float8
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE WHEN a = 0 OR b = 0 THEN 0
            WHEN ln(a) - ln(b) < -740 THEN 0
            WHEN ln(a) - ln(b) > 690 THEN 1e300
            ELSE a / b END;

-- (axes - origins) * factors as ratios to the largest, without those too small to matter at this power.
CREATE OR REPLACE FUNCTION knn._rescaled_differences(axes float8[], origins float8[], factors float8[], p float8,
                            OUT largest float8, OUT ratios float8[])
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE AS $$
DECLARE
    ratio float8;
    min_ratio float8 := exp(-300 / p);
BEGIN
    largest := 0;
    FOR axis IN 1 .. cardinality(axes) LOOP
        ratios[axis] := knn._safe_multiply(axes[axis] - origins[axis], factors[axis]);
        largest := greatest(largest, abs(ratios[axis]));
    END LOOP;
    FOR axis IN 1 .. cardinality(axes) LOOP
        ratio := knn._safe_divide(abs(ratios[axis]), largest);
        ratios[axis] := CASE WHEN ratio >= min_ratio THEN ratio * sign(ratios[axis]) ELSE 0 END;
    END LOOP;
END $$;

-- A row, scaled and then normalised to unit length. A zero row stays zero.
CREATE OR REPLACE FUNCTION knn._normalize(axes float8[], centers float8[], factors float8[]) RETURNS float8[]
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN ARRAY(SELECT ratio / greatest(sqrt(sum(ratio * ratio) OVER ()), 1)
             FROM unnest((knn._rescaled_differences(axes, centers, factors, 2)).ratios) AS ratio);

-- For cosine, `query` is already scaled and of unit length.
CREATE OR REPLACE FUNCTION knn._distance(metric text, p float8, axes float8[], query float8[], centers float8[],
                              factors float8[]) RETURNS float8
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE COST 5000 AS $$
DECLARE
    total float8 := 0;
    norm float8 := 0;
BEGIN
    IF metric = 'hamming' THEN
        FOR axis IN 1 .. cardinality(axes) LOOP
            total := total + CASE WHEN axes[axis] = query[axis] THEN 0 ELSE factors[axis] END;
        END LOOP;
    ELSIF metric = 'chebyshev' THEN
        FOR axis IN 1 .. cardinality(axes) LOOP
            total := greatest(total, abs(axes[axis] - query[axis]) * factors[axis]);
        END LOOP;
    ELSIF metric = 'cosine' THEN
        FOR axis IN 1 .. cardinality(axes) LOOP
            norm := norm + ((axes[axis] - centers[axis]) * factors[axis]) ^ 2;
        END LOOP;
        IF norm = 0 OR 0 = ALL (query) THEN
            RETURN 1;
        END IF;
        norm := sqrt(norm);
        FOR axis IN 1 .. cardinality(axes) LOOP
            total := total + ((axes[axis] - centers[axis]) * factors[axis] / norm - query[axis]) ^ 2;
        END LOOP;
        total := CASE WHEN total < 2e-28 THEN 0 ELSE total / 2 END;  -- rounding left by parallel rows
    ELSE
        FOR axis IN 1 .. cardinality(axes) LOOP
            total := total + (abs(axes[axis] - query[axis]) * factors[axis]) ^ p;
        END LOOP;
        total := CASE p WHEN 2 THEN sqrt(total) ELSE total ^ (1 / p) END;
    END IF;
    RETURN total;
END $$;

-- knn._distance, euclidean or cosine, for two vectors whose axes all have one factor, and mostly with no loop over them.
-- Knuth's two-sum gives exactly what float32 loses of their difference, and pgvector sums a norm in float64, which leaves
-- about 14 digits. The loop takes extreme values, and under cosine nearly parallel vectors, where digits would be lost.
CREATE OR REPLACE FUNCTION knn._vector_distance(metric text, a @vector@.vector, b @vector@.vector, factor float8)
RETURNS float8 LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE COST 5000 AS $$
DECLARE
    gap @vector@.vector := a OPERATOR(@vector@.-) b;
    taken @vector@.vector := a OPERATOR(@vector@.-) gap;  -- of b
    square float8 := @vector@.vector_norm(gap) ^ 2 + 2 * @vector@.inner_product(
        gap, (a OPERATOR(@vector@.-) (gap OPERATOR(@vector@.+) taken)) OPERATOR(@vector@.+) (taken OPERATOR(@vector@.-) b));
    a_norm float8;
    b_norm float8;
    centers float8[];
    factors float8[];
BEGIN
    IF square BETWEEN 1e-18 AND 1e18 THEN
        IF metric <> 'cosine' THEN
            RETURN sqrt(square) * factor;
        END IF;
        a_norm := @vector@.vector_norm(a);
        b_norm := @vector@.vector_norm(b);
        IF square - (a_norm - b_norm) ^ 2 > greatest(square / 10, a_norm * b_norm / 1000) THEN
            RETURN (square - (a_norm - b_norm) ^ 2) / (2 * a_norm * b_norm);
        END IF;
    END IF;
    centers := array_fill(0, ARRAY[@vector@.vector_dims(a)]);
    factors := array_fill(factor, ARRAY[cardinality(centers)]);
    RETURN knn._distance(metric, 2, a::real[], CASE metric WHEN 'cosine' THEN knn._normalize(b::real[], centers, factors) ELSE b::real[] END,
                         centers, factors);
END $$;

-- knn._distance with the largest difference factored out, so that no power overflows or underflows.
CREATE OR REPLACE FUNCTION knn._safe_distance(metric text, p float8, axes float8[], query float8[], centers float8[],
                                      factors float8[]) RETURNS float8
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE COST 20000 AS $$
DECLARE
    zeros float8[] := array_fill(0, ARRAY[cardinality(axes)]);
    ones float8[] := array_fill(1, ARRAY[cardinality(axes)]);
    rescaled record;
BEGIN
    IF metric = 'hamming' THEN
        RETURN knn._distance(metric, p, axes, query, centers, factors);
    ELSIF metric = 'cosine' THEN
        RETURN knn._distance(metric, p, (knn._rescaled_differences(axes, centers, factors, 2)).ratios, query, zeros, ones);
    END IF;
    rescaled := knn._rescaled_differences(axes, query, factors, p);
    RETURN rescaled.largest * knn._distance(metric, p, rescaled.ratios, zeros, zeros, ones);
END $$;
