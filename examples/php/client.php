<?php

declare(strict_types=1);

// Guzzle, from Composer or else from Debian's package.
require is_dir(__DIR__ . '/vendor') ? __DIR__ . '/vendor/autoload.php' : 'GuzzleHttp/autoload.php';

spl_autoload_register(function (string $class): void {
    $file = __DIR__ . '/' . strtr($class, ['Leasebus\\' => 'leasebus/lib/', '\\' => '/']) . '.php';
    if (is_file($file)) {
        require $file;
    }
});

$http = new GuzzleHttp\Client(['timeout' => 45]); // longer than the worker's wait
$config = (new Leasebus\Configuration())
    ->setHost(getenv('LEASEBUS_URL') ?: 'http://localhost:8470')
    ->setAccessToken(getenv('LEASEBUS_API_KEY') ?: '');

$messages = new Leasebus\Api\MessagesApi($http, $config);
$receipts = new Leasebus\Api\ReceiptsApi($http, $config);

/** The refusal in an exception, or null if the service did not answer with one. */
function problem(Leasebus\ApiException $error): ?object
{
    $problem = json_decode((string) $error->getResponseBody());
    return isset($problem->code, $problem->detail) ? $problem : null;
}

function isOutage(Leasebus\ApiException $error): bool
{
    if ($problem = problem($error)) {
        return $problem->code === 'unavailable';
    }
    $status = $error->getCode(); // 0 with no answer, and a success if the answer was cut short
    return $status < 300 || $status === 429 || $status >= 500;
}

/** Makes a call until the service answers it, or for that long. Every call is safe to repeat with the same body. */
function repeat(callable $call, float $seconds = INF): mixed
{
    $deadline = microtime(true) + $seconds;
    for ($try = 0; ; $try++) {
        try {
            return $call();
        } catch (Leasebus\ApiException $error) {
            if (!isOutage($error) || microtime(true) > $deadline) {
                throw $error;
            }
        }
        if ($try === 0) {
            error_log('Leasebus is unavailable. Trying again.'); // not $error, whose URL may hold a receipt
        }
        usleep(random_int(25_000, 50_000) << min($try, 5));
    }
}
