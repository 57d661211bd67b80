from raylog_otel.emitter.shipping.volume import Volume, Volumes


def test_a_large_sender_outlasts_any_number_of_small_ones():
    volumes = Volumes()
    volumes.add("large", 5, 500)
    for number in range(50_000):
        volumes.add(f"small-{number}", 1, 10)

    largest = volumes.largest(50_000)

    assert largest[0] == Volume("large", 5, 500)
    assert len(largest) <= 2000
