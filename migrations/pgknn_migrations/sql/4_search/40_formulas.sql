-- SQL expressions for the distance from a stored row to a query. knn._hits supplies their parameters:
--   $1 numbers, $2 vectors, $3 categories: the query    $4 its axes    $5 centers, $6 factors: the space

CREATE OR REPLACE FUNCTION knn._differs(space knn._space, category int) RETURNS text
LANGUAGE sql STABLE PARALLEL SAFE
RETURN format('(%s COLLATE "C" IS DISTINCT FROM $3[%s])', space.categories[category], category);

-- A category is two axes: 1 where the row has another value than the query, and 1 where it has the same.
-- Only cosine needs the second.
CREATE OR REPLACE FUNCTION knn._row_axes(space knn._space) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
    blocks text[];
    others text[];
    sames text[];
BEGIN
    blocks := ARRAY[format('ARRAY[%s]::float8[]', array_to_string(space.numbers, ', '))];
    FOR place IN 1 .. cardinality(space.vectors) LOOP
        blocks := blocks || (space.vectors[place] || '::real[]::float8[]');
    END LOOP;
    FOR place IN 1 .. cardinality(space.categories) LOOP
        others := others || (knn._differs(space, place) || '::int');
        sames := sames || ('1 - ' || others[place]);
    END LOOP;
    blocks := blocks || ('ARRAY[' || array_to_string(others || CASE space.metric WHEN 'cosine' THEN sames END, ', ')
                         || ']::float8[]');
    RETURN array_to_string(blocks, ' || ');
END $$;

CREATE OR REPLACE FUNCTION knn._query_axes(space knn._space, point knn._point) RETURNS float8[]
LANGUAGE plpgsql STABLE AS $$
DECLARE
    axes float8[] := point.numbers;
BEGIN
    FOR place IN 1 .. cardinality(point.vectors) LOOP
        axes := axes || point.vectors[place]::real[]::float8[];
    END LOOP;
    axes := axes || array_fill(0::float8, ARRAY[cardinality(point.categories)])
                 || array_fill(1::float8, ARRAY[cardinality(point.categories)]);
    RETURN CASE space.metric WHEN 'cosine' THEN knn._unit(axes, space.centers, space.factors) ELSE axes END;
END $$;

-- The exact distance in any space. Reading a row into an array is slow, so it serves rows that pass a bound.
CREATE OR REPLACE FUNCTION knn._exact_formula(space knn._space, careful boolean) RETURNS text
LANGUAGE sql STABLE
RETURN format('knn.%s(%L, %L, %s, $4, $5, $6)', CASE WHEN careful THEN '_careful_distance' ELSE '_distance' END,
              space.metric, space.p, knn._row_axes(space));

-- The share by which a float32 sum over this many components may be off, in whatever order it is taken.
CREATE OR REPLACE FUNCTION knn._slack(dims int) RETURNS float8
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN (dims + 16) * 1.2e-7;

-- SQL for `vector` with its components weighted; `factor` times that is the vector times `factors`.
CREATE OR REPLACE FUNCTION knn._weighted(vector text, factors float8[], OUT weighted text, OUT factor float8)
LANGUAGE plpgsql STABLE AS $$
BEGIN
    weighted := vector;
    factor := factors[1];
    IF factor <> ANY (factors) THEN
        factor := (SELECT max(each) FROM unnest(factors) AS each);
        weighted := format($f$(%s OPERATOR(@vector@.*) %L::@vector@.vector)$f$, vector,
                           ARRAY(SELECT each / factor FROM unnest(factors) AS each)::@vector@.vector);
    END IF;
END $$;

-- At most what one vector feature adds to the distance, before any power is taken.
CREATE OR REPLACE FUNCTION knn._vector_bound(space knn._space, place int, factors float8[]) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
    stored text := space.vectors[place];
    query text := format('$2[%s]', place);
    dims int := space.dims[place];
    factor float8 := factors[1];
    summing boolean := space.metric = 'minkowski' AND space.p = 1;
BEGIN
    IF space.metric = 'hamming' THEN  -- components of different sign are different
        RETURN format($f$@vector@.hamming_distance(@vector@.binary_quantize(%s), @vector@.binary_quantize(%s)) * %L$f$,
                      stored, query, (SELECT min(each) FROM unnest(factors) AS each));
    ELSIF factor <> ANY (factors) THEN
        SELECT * INTO stored, factor FROM knn._weighted(format($f$(%s OPERATOR(@vector@.-) %s)$f$, stored, query), factors);
        query := format($f$(%1$s OPERATOR(@vector@.-) %1$s)$f$, query);
    END IF;
    -- A norm with p below 2 is at least the euclidean one, and with p above, at least dims ^ (1/p - 1/2) of it.
    factor := factor * (1 - knn._slack(dims))
              * dims ^ least(0, CASE space.metric WHEN 'chebyshev' THEN 0 ELSE 1 / space.p END - 0.5);
    -- Outside these limits float32 squares overflow, or round coarsely.
    RETURN format($f$greatest(least(@vector@.%s(%s, %s), 1e18) - 1e-20, 0) * %L$f$,
                  CASE WHEN summing THEN 'l1_distance' ELSE 'l2_distance' END, stored, query, factor);
END $$;

-- SQL for what each feature adds to a distance other than cosine. `power` is a format that raises it to one.
CREATE OR REPLACE FUNCTION knn._terms(space knn._space, power text DEFAULT '%s') RETURNS text[]
LANGUAGE plpgsql STABLE AS $$
DECLARE
    factors float8[] := space.factors;
    numbers text[] := space.numbers;
    term text := CASE space.metric WHEN 'hamming' THEN 'CASE WHEN %s = $1[%s] THEN 0 ELSE %L::float8 END'
                                   ELSE 'abs(%s - $1[%s]) * %L' END;
    terms text[] := '{}';
    axis int := cardinality(numbers);
BEGIN
    FOR place IN 1 .. axis LOOP
        CONTINUE WHEN factors[place] = 0;
        terms := terms || format(power, format(term, numbers[place], place, factors[place]));
    END LOOP;
    FOR place IN 1 .. cardinality(space.vectors) LOOP
        terms := terms || format(power, knn._vector_bound(space, place, factors[axis + 1 : axis + space.dims[place]]));
        axis := axis + space.dims[place];
    END LOOP;
    FOR place IN 1 .. cardinality(space.categories) LOOP
        terms := terms || format('CASE WHEN %s THEN %s ELSE 0 END', knn._differs(space, place),
                                 format(power, format('%L::float8', factors[axis + place])));
    END LOOP;
    RETURN terms;
END $$;

-- Any metric but cosine: the exact distance where there are no vectors, and otherwise a lower bound on it.
CREATE OR REPLACE FUNCTION knn._inline_formula(space knn._space) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
    power text := CASE WHEN space.metric = 'minkowski' AND space.p <> 1 THEN format('(%%s) ^ %L', space.p) ELSE '%s' END;
    terms text[] := coalesce(nullif(knn._terms(space, power), '{}'), '{0::float8}');
BEGIN
    RETURN CASE WHEN space.metric = 'chebyshev' THEN format('greatest(%s)', array_to_string(terms, ', '))
                ELSE format(CASE WHEN power = '%s' THEN '(%s)' WHEN space.p = 2 THEN 'sqrt(%s)'
                                 ELSE '(%s) ^ (1 / %L::float8)' END, array_to_string(terms, ' + '), space.p) END;
END $$;

-- A lower bound on the cosine distance: one less the product of the unit rows, less what rounding may add.
CREATE OR REPLACE FUNCTION knn._cosine_bound(space knn._space) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
    centers float8[] := space.centers;
    factors float8[] := space.factors;
    axis int := cardinality(space.numbers);
    last int;
    products text[] := '{0::float8}';
    squares text[] := '{0::float8}';
    slack float8 := 1e-12;
    scaled text;
    factor float8;
    length text;
    product text;
BEGIN
    FOR place IN 1 .. axis LOOP
        scaled := format('(%s - %L) * %L', space.numbers[place], centers[place], factors[place]);
        products := products || format('%s * $4[%s]', scaled, place);
        squares := squares || format('(%s) ^ 2', scaled);
    END LOOP;
    FOR place IN 1 .. cardinality(space.vectors) LOOP
        last := axis + space.dims[place];
        scaled := space.vectors[place];
        IF 0 <> ANY (centers[axis + 1 : last]) THEN
            scaled := format($f$(%s OPERATOR(@vector@.-) $5[%s:%s]::@vector@.vector)$f$, scaled, axis + 1, last);
            -- Rounding the centre to float32 moves every row by at most half of this.
            products := products || format('%L::float8', 1.2e-7 * (
                SELECT sqrt(sum((centers[each] * factors[each]) ^ 2)) FROM generate_series(axis + 1, last) AS each));
        END IF;
        SELECT * INTO scaled, factor FROM knn._weighted(scaled, factors[axis + 1 : last]);
        slack := slack + knn._slack(space.dims[place]);
        -- l2_normalize and vector_norm sum in float64, so no row overflows.
        product := format($f$@vector@.inner_product(@vector@.l2_normalize(%s), $4[%s:%s]::@vector@.vector)$f$,
                          scaled, axis + 1, last);
        IF cardinality(space.features) = 1 AND cardinality(products) = 1 THEN
            RETURN format('(%L - %s)', 1 - slack, product);
        END IF;
        length := format($f$@vector@.vector_norm(%s) * %L$f$, scaled, factor);
        products := products || (product || ' * ' || length);
        squares := squares || format('(%s) ^ 2', length);
        axis := last;
    END LOOP;
    FOR place IN 1 .. cardinality(space.categories) LOOP
        products := products || format('CASE WHEN %s THEN 0 ELSE %L * $4[%s] END', knn._differs(space, place),
                                       factors[axis + place], axis + cardinality(space.categories) + place);
        squares := squares || format('%L::float8 ^ 2', factors[axis + place]);
    END LOOP;
    RETURN format('coalesce(%L - (%s) / nullif(sqrt(%s), 0), 0)', 1 - slack, array_to_string(products, ' + '),
                  array_to_string(squares, ' + '));
END $$;

-- `bound` is cheap and never above `exact`. It is null where `exact` is itself as cheap as can be.
CREATE OR REPLACE FUNCTION knn._formulas(space knn._space, careful boolean, OUT exact text, OUT bound text)
LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF careful THEN
        exact := knn._exact_formula(space, careful);
    ELSIF space.metric <> 'cosine' AND cardinality(space.vectors) = 0 THEN
        exact := knn._inline_formula(space);
    ELSE
        exact := knn._exact_formula(space, careful);
        bound := CASE space.metric WHEN 'cosine' THEN knn._cosine_bound(space) ELSE knn._inline_formula(space) END;
    END IF;
END $$;
